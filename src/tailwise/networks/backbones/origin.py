"""Where a backbone came from, and on what terms it may be passed on."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from tailwise.settings import Options

TERMS = ("LICENSE*", "LICENCE*", "NOTICE*")
# The commits that the recipes were measured with, of the backbones that tailwise chooses or suggests.
PINNED = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": "331fb803779522b685cf942e15f914fb6741c1eb",
}


class Origin(Options):
    revision: str | None = None  # its commit on the hub
    licence: str | None = None  # as its model card names it, or timm
    terms: str | None = None  # the text of its own files of licence and notices
    is_folder: bool = False

    @classmethod
    def of(cls, folder: Path, config: dict[str, Any], revision: str | None) -> Self:
        from huggingface_hub.repocard import metadata_load

        about: dict[str, Any] = config.get("pretrained_cfg", {})
        with suppress(Exception):  # a missing or odd card must not stop the training
            about = about | (metadata_load(folder / "README.md") or {})
        licence = about.get("license_name") or about.get("license")
        paths = [path for pattern in TERMS for path in sorted(folder.glob(pattern)) if path.is_file()]
        terms = "\n\n".join(path.read_text("utf-8", "replace") for path in paths)
        return cls(
            revision=revision,
            licence=str(licence) if licence else None,
            terms=terms or None,
            is_folder=revision is None,
        )

    def is_in_folder(self, backbone: str) -> bool:
        return self.is_folder or backbone.startswith((".", "~")) or backbone.count("/") > 1

    def public_name(self, backbone: str) -> str:
        """A folder's name without the folders above it."""
        return f"./{Path(backbone).name}" if self.is_in_folder(backbone) else backbone

    def notice(self, backbone: str) -> str:
        """What goes with every copy of the weights. Many repositories name Apache's licence and omit its text."""
        terms = self.terms or ""
        if (self.licence or "").lower() == "apache-2.0" and "TERMS AND CONDITIONS FOR USE" not in terms:
            terms = f"{Path(__file__).with_name('Apache-2.0.txt').read_text('utf-8')}\n{terms}"
        name = f"{backbone.partition('@')[0]}@{self.revision}" if self.revision else self.public_name(backbone)
        licence = self.licence or "not recorded, so look it up before you use this model"
        return f"This model holds weights of {name}, which may be changed. Their licence: {licence}.\n\n{terms}"
