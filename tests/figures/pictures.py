"""Reading back what a picture holds."""

import numpy as np
from sklearn.datasets import load_iris

IRIS = load_iris()


def cloud(n=40, d=2):
    return np.random.default_rng(0).normal(size=(n, d)) * np.arange(d, 0, -1)


def render(ax):
    ax.figure.canvas.draw()
    return np.asarray(ax.figure.canvas.buffer_rgba())


def offsets(ax):
    return np.asarray(ax.collections[0].get_offsets())


def in_order(rows):
    return rows[np.lexsort(np.round(rows, 9).T[::-1])]


def entries(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def captions(ax):
    return [line for box in ax.artists for line in box.txt.get_text().splitlines()]


def labelled(ax):
    """The point of each label."""
    return {text.get_text(): text.xy for text in ax.texts if hasattr(text, "xy")}
