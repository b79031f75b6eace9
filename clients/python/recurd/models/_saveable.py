"""A model's methods for files. Each imports `recurd.saving` late, as that imports the models."""

from __future__ import annotations

import json
import os
from typing import Any

from recurd._reporting import briefly
from recurd._serialization import CustomObjects


class Saveable:
    @briefly
    def save(
        self: Any, filepath: str | os.PathLike[str], overwrite: bool = True, **options: Any
    ) -> None:
        """Writes its structure, weights and optimizer to a .keras file, or to the older .h5."""
        from recurd.saving import save_model

        save_model(self, filepath, overwrite, **options)

    @briefly
    def save_weights(
        self: Any, filepath: str | os.PathLike[str], overwrite: bool = True, **options: Any
    ) -> None:
        """Writes a .weights.h5 file, which has the optimizer's state too, or the older .h5."""
        from recurd.saving import save_weights

        save_weights(self, filepath, overwrite, **options)

    @briefly
    def load_weights(
        self: Any, filepath: str | os.PathLike[str], skip_mismatch: bool = False, **options: Any
    ) -> None:
        """Takes the weights from a file of any format. If it is refused, they stay as they were."""
        from recurd.saving import load_weights

        load_weights(self, filepath, skip_mismatch, **options)

    @briefly
    def accept_rollback(self: Any) -> None:
        """Goes on from the snapshot that a crash took it back to. If none did, it does nothing."""
        for placement in dict.fromkeys(each.placement for each in self.weights if each.placement):
            placement.accept_rollback()

    def to_json(self: Any, **options: Any) -> str:
        """Its structure, without its weights, as Keras 3 reads it."""
        from recurd.saving._structure import describe

        return json.dumps(describe(self), **options)

    @briefly
    def to_keras(
        self: Any, custom_objects: CustomObjects | None = None, compile: bool = True
    ) -> Any:
        """A Keras 3 copy. `custom_objects` gives Keras's counterparts of your own classes."""
        from recurd.saving._keras import to_keras

        return to_keras(self, custom_objects, compile)
