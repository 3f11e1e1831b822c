import subprocess
import sys

from tests.processes import environment


def test_a_fork_after_opencl_has_started_is_told_to_spawn(device):
    script = f"""
import os, signal, pytest, matrixcore as mc
def multiply():
    return mc.mma([2.0], [3.0], dtype="f32", device={device.spec!r}, fallback=True)
assert multiply() == 6
if os.fork() == 0:
    signal.alarm(30)
    pytest.raises(mc.DeviceUnavailable, multiply).match("'spawn'")
    os._exit(0)
assert os.wait()[1] == 0 and multiply() == 6
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=environment())
