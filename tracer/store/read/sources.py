"""The text of a listing, as people read it."""

import math
import re

from tracer.store.format import arrays
from tracer.store.format.listings import Constant, Listing, Part
from tracer.store.format.scripts import METADATA_REMARK
from tracer.store.read.reader import RunReader

_REFERENCE = re.compile(r'metadata\["[\w.]+"\]\[\d+\]')


def function_text(reader: RunReader, listing: Listing, name: str, fill_limit: int) -> str:
    """One function's text; nothing if the listing lacks it."""
    return _joined(reader, listing, listing.named(name), fill_limit)


def module_text(reader: RunReader, listing: Listing, fill_limit: int) -> str:
    return _joined(reader, listing, list(listing.parts), fill_limit)


def text_with_constants_in_place(reader: RunReader, part: Part, fill_limit: int) -> str:
    """A function's text with each constant's content where TVM prints its number, which others can shift."""
    constants = [(each.reference, _constant(reader, each, fill_limit, 6)) for each in reader.constants(part.constants)]
    contents = {reference: f"const({content})" for reference, content in constants}
    text = reader.text(part.text).removesuffix(METADATA_REMARK)
    unplaced = [f"# {reference} = {content}" for reference, content in constants if not _REFERENCE.match(reference)]
    return "\n".join([_REFERENCE.sub(lambda found: contents.get(found[0], found[0]), text), *unplaced])


def tensor_type(dtype: str, shape: tuple[int, ...] | list[int]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def _joined(reader: RunReader, listing: Listing, parts: list[Part], fill_limit: int) -> str:
    if listing.language != "tvmscript":
        return "".join(reader.text(part.text) for part in parts)
    return "\n".join(_with_constants(reader, part, fill_limit) + "\n" for part in parts)


def _with_constants(reader: RunReader, part: Part, fill_limit: int) -> str:
    text = reader.text(part.text)
    lines = [f"# {each.reference} = {_constant(reader, each, fill_limit)}" for each in reader.constants(part.constants)]
    return text.removesuffix(METADATA_REMARK) + "\n\n" + "\n".join(lines) if lines else text


def _constant(reader: RunReader, constant: Constant, fill_limit: int, hash_bytes: int | None = None) -> str:
    data = reader.blobs.find(constant.hash) if math.prod(constant.shape) <= fill_limit else None
    if data is None:
        return f"{tensor_type(constant.dtype, constant.shape)} sha256:{constant.hash[:hash_bytes].hex()}"
    values = arrays.from_bytes(data, constant.dtype, [-1])
    return f"{tensor_type(constant.dtype, constant.shape)} [{', '.join(map(str, values))}]"
