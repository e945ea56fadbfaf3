"""Catching the use of a result that an edit has made stale."""

from typing import TYPE_CHECKING, NoReturn


class StaleError(AssertionError):
    """An analysis or a plan was used after the model that it describes was edited."""


class Discardable:
    """Once it is discarded, any use of its fields raises."""

    def discard(self) -> None:
        vars(self).clear()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if vars(self):
                raise AttributeError(name)
            raise StaleError(f"this {type(self).__name__} describes the model as it was before an edit")
