"""The base of every group of typed settings."""

from functools import cache
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator


class Settings(BaseModel):
    """Frozen, with no unknown keys, and one spelling for each value so that it hashes alike."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        validate_default=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        kinds = _kinds(cls, str(info.field_name))
        items = value if isinstance(value, list | tuple) else [value]
        if (
            any(isinstance(item, bool) for item in items)
            and kinds & {int, float}
            and bool not in kinds
        ):
            raise ValueError("true and false are not values of this setting")
        if value is None and "none" in kinds:
            return "none"
        if isinstance(value, str) and (word := value.strip().lower()):
            if word in kinds:
                return word
            if word == "none" and type(None) in kinds and str not in kinds:
                return None
        return value


@cache
def _kinds(settings: type[Settings], field: str) -> set[Any]:
    return set(_parts(settings.model_fields[field].annotation))


def _parts(annotation: Any) -> list[Any]:
    """The plain types and literal values that an annotation is made of."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    inner = [part for argument in get_args(annotation) for part in _parts(argument)]
    return inner or ([annotation] if isinstance(annotation, type) else [])
