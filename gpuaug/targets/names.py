"""What a key's name says about its values."""

import functools
import re
from collections.abc import Collection, Hashable
from enum import Enum


class Hint(Enum):
    PLACES = "anything under it describes places in the image"
    POINTS = "several numbers under it do; a lone one may be something else, as a hospital is a 'center'"
    LABEL = "it usually holds classes, but is also what people call any target"
    ORDINARY = "it holds ids, sizes, features or the like"
    NONE = "it says nothing"


# The first that matches counts. Names are in snake case by then.
_HINTS = [
    (hint, re.compile(pattern))
    for hint, pattern in (
        (Hint.ORDINARY, r"^(num|n|has|is)_|_(id|ids|count|mode|format|scores?)$"),
        (Hint.LABEL, r"_labels?$"),
        (Hint.PLACES, r"box|segmentation|polygon|landmark|key_?point|points$|^xy|^[xy]_?(min|max)$"),
        (
            Hint.POINTS,
            r"(^|_)(joints?|kpts?|kps?|pts?|point|lmks?|coords?|coordinates?|corners?|cent(er|re|roid)s?"
            r"|vertices|quads?|rois?|rects?|obbs?|polys?|segs|contours?|outlines?|xy)_?(\d+d?)?$",
        ),
        (Hint.LABEL, r"(^|_)(labels?|class(es)?|cls|categor(y|ies)|tags?)$"),
        (
            Hint.ORDINARY,
            r"(^|_)(ids?|idx|index|indices|sizes?|shape|hw|wh|dims?|resolution|scales?|ratios?|pad(ding)?"
            r"|spacing|emb(ed|edding)?s?|feat(ure)?s?|latents?|descriptors?|tokens?|text|captions?|lengths?"
            r"|logits|probs|probabilities|scores?|weights?|attr(ibute)?s?|hot|mean|std|colou?rs?|rgb|ages?"
            r"|areas?|counts?|date|time(stamp)?s?|actions?)(_|\d*$)",
        ),
    )
]
_SHAPES = re.compile(r"(^|_)(segments?|segmentations?|polygons?|landmarks?|(key_?)?points?)$")
_MAPS = re.compile(r"(^|_)(depths?|disp|disparity|flows?|(heat)?maps?|normals|saliency|matte)(_|\d*$)")
_WHOLE_IMAGE = re.compile(
    r"^(image|img|ori|orig|original|source|sample|file|frame|video)_"
    r"|(^|_)(size|shape|matrix|scale_factor|pad|idx|index|captions?)$"
)
_X = re.compile(r"(^|_)c?x(_?\d|_|$)")
_PARTNERS = {"left": "top", "counts": "size"}  # the latter are COCO's run lengths


@functools.lru_cache(1024)
def hint_of(key: Hashable) -> Hint:
    return next((hint for hint, pattern in _HINTS if pattern.search(_snake(key))), Hint.NONE)


def names_shapes(key: Hashable) -> bool:
    """Whether it is a word for polygons or keypoints."""
    return hint_of(key) is Hint.POINTS or bool(_SHAPES.search(_snake(key)))


def names_a_map(key: Hashable) -> bool:
    return bool(_MAPS.search(_snake(key)))


def is_about_the_image(key: Hashable) -> bool:
    return bool(_WHOLE_IMAGE.search(_snake(key)))


def other_axis(key: Hashable, keys: Collection[Hashable]) -> Hashable:
    """The one of `keys` that makes a place of `key`, as "cy" does of "cx"; or `None`."""
    name = _snake(key)
    wanted = _PARTNERS.get(name) or _X.sub(lambda found: found[0].replace("x", "y"), name)
    return None if wanted == name else next((each for each in keys if _snake(each) == wanted), None)


@functools.lru_cache(1024)
def _snake(key: Hashable) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s/.-]", "_", key).lower() if isinstance(key, str) else ""
