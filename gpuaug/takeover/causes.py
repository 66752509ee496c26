"""Why a dataset's images are not sped up, each with the smallest change that would mend it."""

_LEVEL_2 = (
    "let the dataset return its image untransformed, best as gpuaug.read(path), and pass the augmentation "
    "as the loader's transform=."
)

NO_CHAIN = (
    "Its images are decoded, but never given to a step of torchvision, timm or Albumentations that we know. "
    f"Use those steps in __getitem__, or {_LEVEL_2}"
)
UNHEARD = (
    "The stream's chain or processor is not called while a sample is taken, or only on another thread. Call "
    "it in the stream's generator; with Hugging Face's, put .map after .shuffle, which reads on threads."
)
RESEEDS = (
    "__getitem__ seeds or restores a random generator, which our draws would not follow. To give an image "
    "and its mask one draw, pass both to one call of the chain; to repeat a run, give the loader a seed=."
)
SAME_SEED = (
    "Two chains have the same seed or are copies, so that they draw alike, which ours would not. Pass the "
    "image and its mask to one call of one chain."
)
KEPT = (
    "The dataset keeps the chain's result, or returns it inside an object of its own. Return it in a tuple, "
    "list, dict or dataclass, and use the loader's cache= to keep images."
)
IMPURE = ", and may change more than its result, so it runs in place"
PAIRED = (
    "Another loader has the same length and seed, as for images and their masks, and only torch's own draws "
    "keep the two in step. Return both from one dataset, through one call of the chain; or if they are "
    "unrelated, give this one a seed=."
)
TARGETS = (
    "The chain is given a second image, or targets that we cannot move as it would. Give it one image, with "
    "boxes and masks as tv_tensors."
)
KEYWORDS = (
    "The chain has keypoints with angles or sizes, or gives a grey array. Use the keypoint format xy, yx or "
    "xyz, and end the chain with ToTensorV2."
)
OWN_TARGETS = (
    "Albumentations has to move the targets itself, which leaves next to nothing to us. It does so for masks "
    "of int64 or bool, for boxes and keypoints in a stream, for results whose values your code needs, and "
    "where we lack a step or its form for such targets."
)
TOO_LITTLE = (
    f"Its chain does next to nothing to images that are decoded already. To have them decoded too, {_LEVEL_2}"
)
SCORED_MASK = (
    "The chain resizes a mask without randomness, as for scoring, and ours would lie up to half a pixel from "
    f"torchvision's. If that does no harm, {_LEVEL_2}"
)
NEEDS_VALUES = (
    "Your code needs the pixels that the processor or chain gives: it {}. Keep to indexing, stacking, "
    "padding and arithmetic there, and do the rest to the batch."
)
GREY = 'A grey image meets three means. Use convert("RGB"), or give Normalize one mean.'
DEFAULT_DTYPE = "torch's default dtype is not float32, which our kernels give. Convert the batch instead."
LOOKS_LIKE_MASK = "The chain is given what looks like a mask, whose values must stay exact."


def complaint(cause: str) -> str:
    return f"The dataset's images cannot be accelerated. {cause}"


def touched(how: str) -> str:
    if how == "__dlpack__":
        return (
            "__getitem__ gives the chain's result to torch.Tensor(...) or the like, which needs its values. "
            "Write torch.as_tensor(...).float() instead."
        )
    return (
        f"__getitem__ goes on working with the chain's result ({how}). Make that the chain's last step, or "
        "do it to the batch."
    )


def unusable(what: str) -> str:
    return f"The chain is given {what}. Give it one RGB or grey image, of bytes or of floats from 0 to 1."


def no_tensor(kind: str) -> str:
    return f"The chain ends in {kind}. End it with ToTensor, or Albumentations' ToTensorV2."


def needs_real_arrays(name: str) -> str:
    return (
        f"The chain ends in a NumPy array, and the dataset's code uses {name}, which may need a real one. "
        "End the chain with ToTensorV2."
    )


def unknown(reason: str) -> str:
    return f"In the dataset's transform, {reason}. Replace that step, or {_LEVEL_2}"


def failed(error: Exception) -> str:
    return f"Samples were fetched again after {type(error).__name__}: {error}. Mend that, or {_LEVEL_2}"


def unplanned(error: Exception) -> str:
    return f"The real chain ran, after {type(error).__name__}: {error}. Mend that, or {_LEVEL_2}"
