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
                margins[leaf.rows] += self.p.eta * self.weight(leaf.rows, leaf.bounds)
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

    def weight(self, rows, bounds):
        g, step = self.g[rows].sum(), self.p.max_delta_step or np.inf
        free = (
            -np.sign(g)
            * max(abs(g) - self.p.reg_alpha, 0)
            / (self.h[rows].sum() + self.p.reg_lambda)
        )
        return np.clip(np.clip(free, -step, step), *bounds)

    def score(self, rows, bounds):
        w, curvature = self.weight(rows, bounds), self.h[rows].sum() + self.p.reg_lambda
        return -(2 * self.g[rows].sum() * w + curvature * w * w + 2 * self.p.reg_alpha * abs(w))

    def best_split(self, leaf):
        best, directions = (0, []), dict(enumerate(self.p.monotone_constraints))
        for feature in self.allowed(leaf.path):
            direction = directions.get(feature, 0)
            for goes_left in self.candidates(leaf.rows, feature):
                sides = leaf.rows[goes_left], leaf.rows[~goes_left]
                if min(self.h[side].sum() for side in sides) < max(self.p.min_child_weight, 1e-12):
                    continue
                low, high = (self.weight(side, leaf.bounds) for side in sides)
                gain = sum(self.score(side, leaf.bounds) for side in sides)
                gain -= self.score(leaf.rows, leaf.bounds)
                if direction * (high - low) < 0 or gain <= best[0] * (1 + 1e-9):
                    continue
                halves = [(leaf.bounds[0], (low + high) / 2), ((low + high) / 2, leaf.bounds[1])]
                bounds = halves[::direction] if direction else [leaf.bounds] * 2
                children = zip(sides, bounds, strict=True)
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
            yield from (values < threshold for threshold in present)
            yield from ((values < threshold) | missing for threshold in present)
        elif np.nanmax(self.x[:, feature]) + 1 < self.p.max_cat_to_onehot:
            for code, absent_left in itertools.product(present, (True, False)):
                yield np.where(missing, absent_left, values != code)
        else:
            order = sorted(present, key=lambda c: self.weight(rows[values == c], (-np.inf, np.inf)))
            for end, count in itertools.product((1, -1), range(1, self.p.max_cat_threshold)):
                if count <= len(order):
                    yield ~np.isin(values, order[::end][:count])
