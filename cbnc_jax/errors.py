"""Errors whose message is written for the user: what, why, and the remedy."""


class CbncError(Exception):
    """The work could not be done. The command line exits with status 1."""


class UsageError(CbncError, ValueError):
    """The call itself is wrong. The command line exits with status 2."""


class ImageError(CbncError, ValueError):
    """One image cannot be used. A batch marks it `failed` and carries on."""


def require_range(settings: object, low: float, high: float, *names: str) -> None:
    """Checks fields of a settings class. `None` passes; NaN does not."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not low <= value <= high:
            raise UsageError(f"{name} is {value}; it must be from {low:g} to {high:g}")


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")
