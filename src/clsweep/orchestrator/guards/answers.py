"""Check what a learner's methods return. Each error names the method and what was expected."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clsweep.errors import ContractError


def _describe(given: Any) -> str:
    if isinstance(given, Tensor | np.ndarray):
        return f"{str(given.dtype).removeprefix('torch.')} of the shape {tuple(given.shape)}"
    return "None" if given is None else f"a {type(given).__name__}"


def _refuse(method: str, given: Any, expected: str) -> ContractError:
    return ContractError(f"{method} gave {_describe(given)}. It must give {expected}.")


def _rows(method: str, given: Any, count: int, expected: str) -> Tensor:
    """A real tensor with a row for each image."""
    try:
        answer = torch.as_tensor(given).detach()
    except TypeError, ValueError, RuntimeError:
        raise _refuse(method, given, expected) from None
    if answer.shape[:1] != (count,) or answer.is_complex():
        raise _refuse(method, given, expected)
    return answer


def numbers(method: str, given: Any) -> dict[str, float]:
    """Of `learn` or `sizes`. They may be NaN."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise _refuse(method, given, 'a dict of numbers, such as {"loss": 0.3}')
    found = {}
    for name, value in given.items():
        if type(value) is float and type(name) is str:
            found[name] = value
            continue
        try:
            is_array = isinstance(value, Tensor | np.ndarray)
            found[str(name)] = float(value.item() if is_array else value)
        except TypeError, ValueError, RuntimeError:
            raise _refuse(f"{method}, for {name!r},", value, "one number") from None
    return found


def embeddings(given: Any, count: int) -> Tensor:
    """As a new float32 (N, D) tensor on the CPU."""
    expected = f"({count}, D): a vector for each image"
    answer = _rows("embed", given, count, expected)
    if not answer.numel():
        raise _refuse("embed", given, expected)
    layout = torch.contiguous_format
    return answer.reshape(count, -1).to("cpu", torch.float32, copy=True, memory_format=layout)


def clusters(given: Any, count: int) -> np.ndarray | None:
    """As new int64 (N,)."""
    if given is None:
        return None
    expected = f"({count},): one whole number for each image, or None"
    answer = _rows("cluster", given, count, expected).cpu()
    whole = answer.to(torch.int64, copy=True)
    if answer.ndim != 1 or not torch.equal(whole.to(answer.dtype), answer):
        raise _refuse("cluster", given, expected)
    return whole.numpy()


def class_scores(given: Any, count: int, needed: int, classes: int) -> np.ndarray | None:
    """As float64 (N, C), where C is from `needed`, to cover the labels, up to all the classes."""
    if given is None:
        return None
    expected = f"({count}, {needed}): for each image, a score for each class up to labels.max()"
    answer = _rows("class_scores", given, count, expected)
    if answer.ndim != 2 or not needed <= answer.shape[1] <= classes:
        raise _refuse("class_scores", given, expected)
    return answer.cpu().double().numpy()


def pictures(given: Any) -> dict[str, Tensor]:
    if not isinstance(given, Mapping):
        raise _refuse("pictures", given, "a dict of sheets")
    for name, sheet in given.items():
        is_sheet = isinstance(sheet, Tensor) and sheet.ndim == 5 and sheet.numel()
        if not is_sheet or sheet.shape[2] not in (1, 3):
            expected = "a tensor (rows, columns, C, H, W), with 1 or 3 channels"
            raise _refuse(f"pictures, for {name!r},", sheet, expected)
    return dict(given)


def notes(given: Any) -> list[str]:
    if not isinstance(given, list | tuple) or not all(isinstance(one, str) for one in given):
        raise _refuse("notes", given, "a list of strings")
    return list(given)
