"""CPUs, by name."""

import pytest

import matrixcore as mc

NAMES = {
    "sapphirerapids": [
        "Intel(R) Xeon(R) Platinum 8480+", "model name\t: Intel(R) Xeon(R) Platinum 8488C",
        "Intel(R) Xeon(R) Platinum 8481C CPU @ 2.70GHz", "Model name: Intel(R) Xeon(R) Gold 6430",
        "Intel(R) Xeon(R) CPU Max 9480", "Intel(R) Xeon(R) w9-3495X", "Intel® Xeon® Silver 4416+",
        "Intel Xeon Processor (SapphireRapids)", "Intel Sapphire Rapids", "xeon_gold_6448y",
        "INTEL(R) XEON(R) SILVER 4510", "Xeon 8468", "Platinum 8458P", "m7i.4xlarge",
        "c7i-flex.large", "r7iz.metal-16xl", "c3-standard-22", "-march=sapphirerapids",
        "4th Gen Intel Xeon Scalable", "Intel(R) Xeon(R) Platinum 8480CL",
        "Intel Xeon Platinum 8488C (Sapphire Rapids)",
        "Intel® Xeon® Platinum 8480+ Processor 105M Cache, 2.00 GHz",
    ],
    "emeraldrapids": [
        "INTEL(R) XEON(R) PLATINUM 8592+", "INTEL(R) XEON(R) PLATINUM 8581C CPU @ 2.10GHz",
        "INTEL(R) XEON(R) GOLD 6530", "Xeon Platinum 8558P", "n4-highmem-8", "i7ie.large",
    ],
    "graniterapids": [
        "Intel(R) Xeon(R) 6980P", "Intel(R) Xeon(R) 6975P-C", "Xeon 6530P", "Intel Xeon 6 6767P",
        "Intel(R) Xeon(R) 6716P-B", "Intel Xeon Processor (GraniteRapids)", "c8i.large",
        "Intel® Xeon® 6980P Processor (504M Cache, 2.00 GHz)", "Intel(R) Xeon(R) 696X", "Xeon 654",
    ],
    "sierraforest": ["Intel(R) Xeon(R) 6780E", "Xeon 6 6740E", "Sierra Forest"],
    "clearwaterforest": ["Xeon 6990E+", "Clearwater Forest"],
    "xeon-no-amx": [
        "Intel(R) Xeon(R) Platinum 8375C CPU @ 2.90GHz", "Intel(R) Xeon(R) Gold 6248R CPU",
        "Intel(R) Xeon(R) Platinum 8272CL CPU", "Intel(R) Xeon(R) CPU E5-2686 v4 @ 2.30GHz",
        "Intel(R) Xeon(R) CPU E5-2670 0 @ 2.60GHz", "Intel(R) Xeon(R) E-2488", "Xeon W-3375",
        "Intel(R) Xeon(R) D-2796NT CPU @ 2.00GHz", "Intel(R) Xeon(R) 6369P", "Xeon Platinum 8358P",
        "Intel Xeon Processor (Cascadelake)", "Intel Xeon Processor (Skylake, IBRS)", "m6i.large",
        "Intel(R) Xeon(R) CPU           X5670  @ 2.93GHz", "Intel Ice Lake", "n2-standard-8",
        "Intel Xeon 8375C (Ice Lake)", "Intel Xeon E5-2686 v4 (Broadwell)",
    ],
    "core-no-amx": [
        "13th Gen Intel(R) Core(TM) i9-13900K", "Intel(R) Core(TM) i7-1165G7 @ 2.80GHz",
        "Intel(R) Core(TM) i5-8250U CPU @ 1.60GHz", "Intel(R) Celeron(R) N4020 CPU @ 1.10GHz",
    ],
    "zen": [
        "AMD EPYC 9654 96-Core Processor", "AMD EPYC 7R13 Processor", "AMD EPYC-Milan Processor",
        "AMD EPYC 9B45", "AMD Ryzen Threadripper PRO 5995WX 64-Cores",
    ],
    "apple-m3": ["Apple M3", "Apple M3 Ultra", "M3 Max"],
    "apple-m4": ["Apple M4", "Apple M4 Pro", "M4 Max", "Apple M4 (Virtual)"],
    "apple-m5": ["Apple M5"],
}  # fmt: skip


@pytest.mark.parametrize("arch", NAMES)
def test_names(arch):
    assert {name: mc.device(name).arch for name in NAMES[arch]} == dict.fromkeys(NAMES[arch], arch)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Intel(R) Xeon(R) CPU @ 2.20GHz", "only some Xeons have AMX"),
        ("Intel(R) Xeon(R) Processor", "only some Xeons have AMX"),
        ("Xeon 6", "only some Xeons have AMX"),
        ("AMD Xeon Platinum 8480+", "Unknown device"),
        ("Intel EPYC 9654", "mixes vendors"),
        ("Intel(R) Core(TM) Ultra 7 258V", "Unknown device"),  # whose GPU has XMX
        ("Xeon Platinum 8880", "Unknown device"),
        ("Xeon Platinum 8480+ (Ice Lake)", "Unknown device"),
        ("M4", "M4"),  # which is a Tesla too
    ],
)
def test_a_name_that_does_not_settle_it_is_refused(name, cause):
    with pytest.raises(ValueError, match=cause):
        mc.device(name)


@pytest.mark.parametrize(
    ("device", "dtype", "status", "runnable"),
    [
        ("Xeon Platinum 8480+", "bf16", "native", "native"),
        ("Xeon Platinum 8480+", ("u8", "i8"), "native", "native"),
        ("Xeon Platinum 8592+", "f16", "no_hardware", "no_hardware"),
        ("Xeon Platinum 8592+", "f32", "no_hardware", "no_hardware"),
        ("Xeon 6980P", "f16", "native", "native"),
        ("Xeon 6980P", "f32", "split", "no_kernel"),
        ("Xeon 6780E", "bf16", "no_hardware", "no_hardware"),
        ("Xeon Gold 6338", "i8", "no_hardware", "no_hardware"),
        ("Diamond Rapids", ("e4m3", "e5m2"), "native", "no_kernel"),
        ("Diamond Rapids", "tf32", "unknown", "unknown"),
        *[
            ("Apple M4", each, "native", "no_kernel")
            for each in ("f64", "f32", "f16", "bf16", "i8")
        ],
        ("Apple M4", "e4m3", "no_hardware", "no_hardware"),
        ("Apple M3", "f16", "unknown", "unknown"),
    ],
)
def test_answers(device, dtype, status, runnable):
    assert mc.supports(dtype, device=device).status == status
    assert mc.supports(dtype, device=device, runnable=True).status == runnable


def test_only_the_m5_has_16_bit_sums():
    assert [bool(mc.supports("bf16", acc="bf16", device=f"Apple M{n}")) for n in (4, 5)] == [0, 1]


def test_a_refusal_points_from_a_cpu_to_cpus_and_from_a_gpu_to_gpus():
    assert "f16 starts at graniterapids" in mc.supports("f16", device="Xeon Gold 6430").reason
    assert "rapids" not in mc.supports("e4m3", device="Arc A770").reason


def test_a_core_issues_one_instruction_in_16_cycles():
    rows = mc.instructions("Granite Rapids")
    assert {row.timing.interval for row in rows} == {16}
    assert {(row.a, row.b): row.name for row in rows}["u8", "i8"] == "tdpbusd"
