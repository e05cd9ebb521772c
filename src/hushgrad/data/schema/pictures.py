"""What is said openly about a study's pictures. No picture has a say in any of it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hushgrad.data.images import scattering

MAX_BACKBONE_WIDTH = 4096


class Pictures(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The line `pictures` of a study file's `[data]`.

    Attributes:
        column: The one that names each row's file.
        features: What turns a picture into its embedding, a row of numbers.
        digest: The backbone's, by which a site knows that its own folder holds the same network.
        width: The length of the backbone's embeddings.
    """

    column: str
    features: Literal["scattering", "backbone"]
    digest: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")] | None = None
    width: Annotated[int, Meta(ge=1, le=MAX_BACKBONE_WIDTH)] | None = None

    def __post_init__(self) -> None:
        if {self.digest is not None, self.width is not None} != {self.features == "backbone"}:
            raise ValueError('a digest and a width go with features = "backbone"')

    @property
    def shape(self) -> tuple[int, int]:
        """An embedding's channels, and the places in a picture at which it has each."""
        return (self.width, 1) if self.width else (scattering.CHANNELS, scattering.CELLS**2)

    def in_words(self) -> str:
        if self.digest:
            return f"{self.width:,} features of the pretrained network whose digest begins {self.digest[:16]}"
        return f"{scattering.WIDTH:,} fixed wavelet (scattering) features"
