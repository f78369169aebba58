"""A naive tree learner in float64 that shares no code with the product."""

import itertools
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Leaf:
    rows: np.ndarray
    depth: int = 0
    bounds: tuple = (-np.inf, np.inf)
    path: frozenset = frozenset()
    gain: float = 0.0
    children: list = field(default_factory=list)


class Oracle:
    """Tries every split of every leaf on the raw values. `params` is a `Params`."""

    def __init__(self, data, params):
        self.x, self.categorical, self.p = data.x.astype(float), data.categorical, params
        self.y = data.y.astype(float)
        self.h = np.ones(len(data.y)) if data.weight is None else data.weight.astype(float)

    def margins(self, rounds):
        margins = np.zeros(len(self.y))
        for _ in range(rounds):
            self.g = (margins - self.y) * self.h
            root = self.grow()
            for leaf in self.leaves(root):
                margins[leaf.rows] += self.p.eta * self.weight(self.sums(leaf.rows), leaf.bounds)
        return margins

    def grow(self):
        p, root = self.p, Leaf(np.arange(len(self.y)))
        waiting, n_leaves = [(root, self.best_split(root))], 1
        least = 0 if p.tree_method == "exact" else p.gamma
        while n_leaves != p.max_leaves:
            waiting = [item for item in waiting if item[1][0] > 1e-6 and item[1][0] >= least]
            if not waiting:
                break
            gains = [split[0] for _, split in waiting]
            leaf, split = waiting.pop(np.argmax(gains) if p.grow_policy == "lossguide" else 0)
            leaf.gain, leaf.children = split
            n_leaves += 1
            if leaf.depth + 1 != p.max_depth:
                waiting += [(child, self.best_split(child)) for child in leaf.children]
        return root

    def leaves(self, node):
        below = [leaf for child in node.children for leaf in self.leaves(child)]
        pruned = len(below) == 2 and node.gain < self.p.gamma
        return [node] if pruned or not below else below

    def sums(self, rows):
        return np.array([self.g[rows].sum(), self.h[rows].sum()])

    def weight(self, sums, bounds):
        (g, h), step = sums, self.p.max_delta_step or np.inf
        free = -np.sign(g) * np.maximum(abs(g) - self.p.reg_alpha, 0) / (h + self.p.reg_lambda)
        return np.clip(np.clip(free, -step, step), *bounds)

    def score(self, sums, bounds):
        (g, h), w = sums, self.weight(sums, bounds)
        return -(2 * g * w + (h + self.p.reg_lambda) * w * w + 2 * self.p.reg_alpha * abs(w))

    def best_split(self, leaf):
        best, directions = (0, []), dict(enumerate(self.p.monotone_constraints))
        pairs = np.stack([self.g[leaf.rows], self.h[leaf.rows]])
        for feature in self.allowed(leaf.path):
            direction = directions.get(feature, 0)
            masks = np.array(list(self.candidates(leaf.rows, feature)), bool)
            masks = masks.reshape(-1, len(leaf.rows))
            sums = np.stack([pairs @ masks.T, pairs @ ~masks.T])  # [side, g | h, candidate]
            legal = sums[:, 1].min(axis=0) >= max(self.p.min_child_weight, 1e-12)
            masks, sums = masks[legal], sums[:, :, legal]
            lows, highs = (self.weight(side, leaf.bounds) for side in sums)
            gains = sum(self.score(side, leaf.bounds) for side in sums)
            gains -= self.score(self.sums(leaf.rows), leaf.bounds)
            for goes_left, low, high, gain in zip(masks, lows, highs, gains, strict=True):
                if direction * (high - low) < 0 or gain <= best[0] * (1 + 1e-9):
                    continue
                halves = [(leaf.bounds[0], (low + high) / 2), ((low + high) / 2, leaf.bounds[1])]
                bounds = halves[::direction] if direction else [leaf.bounds] * 2
                children = zip((leaf.rows[goes_left], leaf.rows[~goes_left]), bounds, strict=True)
                path = leaf.path | {feature}
                best = gain, [Leaf(rows, leaf.depth + 1, bound, path) for rows, bound in children]
        return best

    def allowed(self, path):
        if not (path and self.p.interaction_constraints):
            return range(self.x.shape[1])
        return sorted(path.union(*(s for s in self.p.interaction_constraints if path <= set(s))))

    def candidates(self, rows, feature):
        values = self.x[rows, feature]
        missing, present = np.isnan(values), np.unique(values[~np.isnan(values)])
        if feature not in self.categorical:
            below = values < present[:, None]
            yield from below
            yield from below | missing
        elif np.nanmax(self.x[:, feature]) + 1 < self.p.max_cat_to_onehot:
            for code, absent_left in itertools.product(present, (True, False)):
                yield np.where(missing, absent_left, values != code)
        else:
            sums = {code: self.sums(rows[values == code]) for code in present}
            order = sorted(present, key=lambda code: self.weight(sums[code], (-np.inf, np.inf)))
            for end, count in itertools.product((1, -1), range(1, self.p.max_cat_threshold)):
                if count <= len(order):
                    yield ~np.isin(values, order[::end][:count])
