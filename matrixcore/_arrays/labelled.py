"""What `Packed`, `Sparse24` and `BlockScale` share: an array, and how to read it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

from matrixcore._views import View


class Labelled(ABC):
    __slots__ = ()

    @abstractmethod
    def _unwrap(self) -> tuple[Any, Hashable]:
        """The array, and a key that is equal for labels that read arrays alike."""

    def _label(self, raw: View) -> View:
        """The array's view, as the label has it read."""
        return raw


def unlabelled(array: Any) -> Any:
    return array._unwrap()[0] if isinstance(array, Labelled) else array
