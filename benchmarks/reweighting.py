"""What Gradient Reweighting costs: per step against plain distillation, and per phase as phases pile up.

Only time and memory are measured, so the images are noise.
"""

import argparse
import json
import resource
import statistics
import time

import numpy as np
import torch

import tailwise
from tailwise.engine.hardware import Hardware
from tailwise.engine.stage import Batch, Stage
from tailwise.engine.step import Graphed, Step
from tailwise.losses import GradientReweighter
from tailwise.methods.gradient_reweighting import Reweighting
from tailwise.methods.objectives import Distilling
from tailwise.networks.classifier import Classifier
from tailwise.settings import Architecture, Runtime, Settings

OLD, NEW = 90, 10


def step_times(hardware: Hardware, steps: int) -> dict:
    """The two steps take turns, so that a drift in the machine's speed falls on both."""
    teacher = Classifier(Architecture(backbone="resnet32-conv"), OLD)
    reweighter = GradientReweighter([20] * OLD + [450] * NEW, np.linspace(450, 20, OLD))
    images = torch.randint(256, (128, 3, 32, 32), dtype=torch.uint8, device=hardware.device)
    batch = Batch(images, torch.randint(OLD + NEW, (128,), device=hardware.device))
    with hardware.tuned():
        takers = {}
        for name, objective in (("distilling", Distilling(4)), ("reweighting", Reweighting(reweighter))):
            step = Step(Stage(teacher.grown(OLD + NEW), None, objective, Settings(), teacher), hardware)
            step.optimiser.set_rate(1e-4)
            takers[name] = step, Graphed(step) if hardware.cuda_graphs else step
        times: dict[str, list[float]] = {name: [] for name in takers}
        for number in range(5 + steps):
            for name in sorted(takers, reverse=number % 2 == 1):
                step, take = takers[name]
                started = time.perf_counter()
                take(batch)
                step.loss_sum.item()
                times[name] += [time.perf_counter() - started] * (number >= 5)
    ratios = np.divide(times["reweighting"], times["distilling"])
    return {f"{name}_ms": round(1000 * statistics.median(values), 2) for name, values in times.items()} | {
        "overhead": round(float(np.median(ratios)) - 1, 4)
    }


def phase_costs(device: str, phases: int) -> list[dict]:
    """Equal tasks and a fixed budget, so that every phase after the first has the same work to do."""
    rng, model, rows = np.random.default_rng(0), None, []
    for phase in range(phases):
        data = rng.integers(256, size=(400, 32, 32, 3), dtype=np.uint8), np.arange(400) % NEW + NEW * phase
        started = time.perf_counter()
        if model is None:
            model = tailwise.train(data, recipe="cifar-incremental", epochs=1, memory_budget=200, device=device)
        else:
            model = model.extend(data, device=device)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        rows.append({"seconds": round(time.perf_counter() - started, 2), "peak_gb": round(peak, 2)})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--phases", type=int, default=10)
    arguments = parser.parse_args()
    hardware = Hardware.choose(Runtime(device=arguments.device, cuda_graphs=True))
    phases = phase_costs(arguments.device, arguments.phases)
    report = {"hardware": hardware.describe(), "steps": arguments.steps, **step_times(hardware, arguments.steps)}
    print(json.dumps(report | {"phases": phases}, indent=2))


if __name__ == "__main__":
    main()
