"""The constrained strings and the tables that settings have as values."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from penline_models.api import DecodingMethod

Term = Annotated[str, Field(max_length=100, pattern=r"\S")]
CodeText = Annotated[str, Field(max_length=200)]
PromptText = Annotated[str, Field(max_length=500, pattern=r"\S")]


class StrictModel(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, defer_build=True, allow_inf_nan=False
    )


class DecodingMethods(StrictModel):
    typing: Literal["auto", DecodingMethod] = "auto"
    request: Literal["auto", DecodingMethod] = "auto"


class CustomStyle(StrictModel):
    description: PromptText
    examples: list[PromptText] = Field([], max_length=4)


class CustomExample(StrictModel):
    before: PromptText
    after: PromptText


class CustomAction(StrictModel):
    instruction: PromptText
    examples: list[CustomExample] = Field([], max_length=4)
