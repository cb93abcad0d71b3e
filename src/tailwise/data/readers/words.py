"""What the names of columns and folders usually mean."""

import re
import unicodedata
from functools import lru_cache

from tailwise.data.walk import IMAGE_SUFFIXES

# The likeliest first, and spelt as `plain` leaves them.
PATHS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "imagename", "image", "img"),
    *("photo", "picture", "url", "imageurl", "imageid", "imageindex", "imgid", "photoid", "id", "name"),
)
LABELS = (
    *("label", "labels", "finelabel", "class", "classname", "labelname", "category", "categoryname", "species"),
    *("breed", "target", "diagnosis", "choice", "type", "classid", "labelid", "categoryid", "tags", "findinglabels"),
)
FOLDERS = ("folder", "foldername", "folderpath", "subfolder", "dir", "directory", "dirname", "subdir", "relativepath")
# Folders that say nothing of the images in them.
CONTAINERS = ("images", "image", "img", "imgs", "jpegimages", "photos", "pictures", "pics", "data", "files", "media")
_LABEL_WORDS = {*LABELS, "classes", "subclass", "subcategory", "genus", "family", "taxon", "predicted", "prediction"}
_TRUTH = dict.fromkeys(("true", "yes", "y", "x"), True) | dict.fromkeys(("false", "no", "n", ""), False)


@lru_cache(2**16)
def words(name: str) -> tuple[str, ...]:
    """The runs of letters and of digits, in lower case and without accents. A capital starts a new one."""
    bare = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return tuple(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare).casefold()))


def plain(name: str) -> str:
    return "".join(words(name))


def may_be_labels(heading: str) -> bool:
    """Such as "species", "coarse_label" and "defect type name", but not "label_source"."""
    parts = [word for word in words(heading) if word not in ("name", "names", "id", "index", "idx", "code")]
    return plain(heading) in (*LABELS, "commonname", "scientificname") or (bool(parts) and parts[-1] in _LABEL_WORDS)


@lru_cache(2**8)
def truth(cell: str) -> bool | None:
    """None unless the cell says yes or no, in words or as 1 or 0."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _TRUTH.get(cell.lower())


def names_image(cell: str) -> bool:
    """Whether it ends as an image's name does, a URL's query aside."""
    return cell.lower().endswith(IMAGE_SUFFIXES) or (
        "://" in cell and re.split("[?#]", cell)[0].lower().endswith(IMAGE_SUFFIXES)
    )
