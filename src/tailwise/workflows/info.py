"""`tailwise info`: what a model is, where it came from, and what has been decided along the way."""

from typing import Any

from tailwise.store.trained import Trained


def info(trained: Trained) -> dict[str, Any]:
    catalogue, architecture = trained.catalogue, trained.network.architecture
    decisions, counts = catalogue.decisions, dict(zip(trained.classes, trained.counts.tolist(), strict=True))
    changes, points = decisions.changes, trained.calibration.operating_points
    head = trained.run["settings"]["head_settings"] or trained.run["settings"]
    last = changes[-1] if changes else None
    parent = (last and last.parent) or trained.run["parent"]
    return {
        "kind": "shared copy" if trained.is_shared else "model",
        "id": trained.id(),
        "version": last and last.version,
        "created": changes[0].date if changes else None,
        "changed": last and last.date,
        "parent": parent and {"id": parent, "name": last and last.parent_name},
        "encoder": {
            "backbone": architecture.backbone,
            "revision": trained.origin.revision,
            "role": "adapted" if trained.encoder.adapters else trained.encoder.role,
            "image_size": architecture.image_size,
            "precision": trained.encoder.precision,
        },
        "method": "a logistic head for each label" if trained.has_several_labels else head["method"],
        "classes": [
            {
                "name": name,
                "images": counts.get(name, 0),
                "description": decisions.classes.get(name) or None,
                "former_names": decisions.former_names(name),
                "recall": points[name].recall if name in points else None,
            }
            for name in dict.fromkeys([*trained.classes, *decisions.classes])
        ],
        "confirmed": int(catalogue.samples["is_confirmed"].sum()),
        "measured": {name: len(images) for name, images in catalogue.measured.items()},
        "changes": [
            change._asdict() | {key: list(getattr(change, key)) for key in ("classes", "new_names")}
            for change in changes
        ],
    }
