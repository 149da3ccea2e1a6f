"""Eight problems of tuning a model, with log, integer and categorical parameters.

Each returns a validation loss, in a few milliseconds. The data come with scikit-learn.
"""

import functools
import warnings

import numpy as np
from sklearn import datasets, kernel_ridge, linear_model, metrics, preprocessing, svm, tree

import evojax_core as ec

SCALERS = {
    "none": preprocessing.FunctionTransformer,
    "standard": preprocessing.StandardScaler,
    "minmax": preprocessing.MinMaxScaler,
    "robust": preprocessing.RobustScaler,
}
ACTIVATIONS = {
    "relu": lambda z: (np.maximum(z, 0), z > 0),
    "tanh": lambda z: (t := np.tanh(z), 1 - t**2),
    "sigmoid": lambda z: (s := 0.5 + np.tanh(z / 2) / 2, s * (1 - s)),
}


def log(low, high):
    return ec.Box(low, high, log=True)


def whole(low, high, log=False):
    return ec.Box(low, high, log=log, integer=True)


@functools.cache
def split(name, scaler="standard", size=150):
    if name == "friedman":
        x, y = datasets.make_friedman1(450, 8, noise=0.5, random_state=0)
    else:
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    train, test = np.split(np.random.default_rng(0).permutation(len(x))[: 3 * size], [size])
    x = SCALERS[scaler]().fit(x[train]).transform(x)
    return x[train], y[train], x[test], y[test]


def error(model, data):
    x, y, x_test, y_test = data
    with warnings.catch_warnings(action="ignore"):
        try:
            return np.mean((model.fit(x, y).predict(x_test) - y_test) ** 2) / np.var(y_test)
        except ValueError:  # it has diverged
            return np.nan


def network(p, name):
    """One hidden layer, trained for 25 steps."""
    x, y, x_test, y_test = split(name)
    if is_classes := name == "digits":
        y, y_test = np.eye(10)[y], np.eye(10)[y_test]
    else:
        y, y_test = ((v[:, None] - y.mean()) / y.std() for v in (y, y_test))
    rng, act = np.random.default_rng(0), ACTIVATIONS[p["activation"]]
    shapes = (x.shape[1], p["width"]), (p["width"], y.shape[1])
    weights = [p["scale"] * rng.normal(size=shape) / shape[0] ** 0.5 for shape in shapes]
    first, second = [0, 0], [0, 0]

    def forward(x):
        hidden, slope = act(x @ weights[0] + 0.5)
        out = hidden @ weights[1]
        if is_classes:
            out = np.exp(out - out.max(axis=1, keepdims=True))
            out /= out.sum(axis=1, keepdims=True)
        return hidden, slope, out

    with np.errstate(all="ignore"):
        for step in range(1, 26):
            rows = rng.integers(len(x), size=32)
            hidden, slope, out = forward(x[rows])
            miss = (out - y[rows]) / 32
            for i, g in enumerate((x[rows].T @ (miss @ weights[1].T * slope), hidden.T @ miss)):
                first[i] = 0.9 * first[i] + g
                if p["optimizer"] == "adam":
                    second[i] = 0.99 * second[i] + 0.01 * g**2
                    g = (
                        0.1
                        * first[i]
                        / (1 - 0.9**step)
                        / (np.sqrt(second[i] / (1 - 0.99**step)) + 1e-8)
                    )
                elif p["optimizer"] == "momentum":
                    g = first[i]
                weights[i] = weights[i] - p["rate"] * (g + p["decay"] * weights[i])
        out = forward(x_test)[2]
        return (
            -np.mean(np.log((out * y_test).sum(1))) if is_classes else np.mean((out - y_test) ** 2)
        )


NETWORK = {
    "rate": log(1e-4, 3),
    "decay": log(1e-5, 1),
    "width": whole(2, 48, log=True),
    "scale": log(0.01, 10),
    "optimizer": ec.Choice(["sgd", "momentum", "adam"]),
    "activation": ec.Choice(list(ACTIVATIONS)),
}


def support_vectors(p):
    options = {name: p[name] for name in p if name != "scaler"}
    return error(svm.SVR(max_iter=2000, **options), split("friedman", p["scaler"], 100))


def regression_tree(p):
    return error(tree.DecisionTreeRegressor(random_state=0, **p), split("friedman"))


def stochastic_gradient(p):
    options = {name: p[name] for name in p if name != "scaler"}
    model = linear_model.SGDRegressor(tol=None, random_state=0, **options)
    return error(model, split("diabetes", p["scaler"]))


def ridge(p):
    options = {name: p[name] for name in p if name != "scaler"}
    return error(kernel_ridge.KernelRidge(**options), split("breast_cancer", p["scaler"], 100))


def neighbours(p):
    x, y, x_test, y_test = split("breast_cancer", p["scaler"])
    axes = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    basis = (axes.Vh.T / axes.S ** p["whitening"])[:, : p["components"]]
    gaps = metrics.pairwise_distances(x_test @ basis, x @ basis, p["metric"])
    nearest = np.argsort(gaps)[:, : p["k"]]
    gaps = np.take_along_axis(gaps, nearest, 1) + 1e-12
    votes = (gaps / gaps[:, :1]) ** -p["falloff"]
    return np.mean((np.sum(votes * y[nearest], 1) / votes.sum(1) - y_test) ** 2)


def controller(p):
    """A PID controller for a delayed plant of second order, with a noisy sensor."""
    noise, commands = 0.02 * np.random.default_rng(0).normal(size=300), [0.0] * 8
    y = speed = total = seen = last = cost = command = 0.0
    for t in range(300):
        seen += (y + noise[t] - seen) / p["smoothing"]
        if t % p["period"] == 0:
            miss, watched = 1 - seen, (1 - seen if p["derivative"] == "error" else -seen)
            if not (p["windup"] == "freeze" and abs(command) >= 3):
                total += 0.05 * p["period"] * miss
            if p["windup"] == "clamp":
                total = min(max(total, -2 / p["ki"]), 2 / p["ki"])
            command = (
                p["kp"] * miss + p["ki"] * total + p["kd"] * (watched - last) / (0.05 * p["period"])
            )
            command, last = min(max(command, -3), 3), watched
        commands.append(command)
        speed += 0.05 * (commands[-8] - 0.6 * speed - y - 0.7 * (t > 150))
        y += 0.05 * speed
        cost += abs(1 - y) + 0.2 * abs(commands[-1] - commands[-2])
    return cost / 300


SCALER = {"scaler": ec.Choice(list(SCALERS))}
TUNING = {
    "digits_network": (functools.partial(network, name="digits"), NETWORK),
    "support_vectors": (
        support_vectors,
        SCALER
        | {"C": log(1e-2, 1e4), "gamma": log(1e-4, 10), "epsilon": log(1e-3, 5)}
        | {"kernel": ec.Choice(["rbf", "poly", "sigmoid"]), "degree": whole(1, 5), "coef0": (0, 3)},
    ),
    "regression_tree": (
        regression_tree,
        {"max_depth": whole(1, 15), "min_samples_leaf": whole(1, 50, log=True)}
        | {"ccp_alpha": log(1e-4, 10), "max_features": (0.1, 1)}
        | {"splitter": ec.Choice(["best", "random"])}
        | {"criterion": ec.Choice(["squared_error", "poisson"])},
    ),
    "neighbours": (
        neighbours,
        SCALER
        | {"k": whole(1, 100, log=True), "components": whole(1, 30), "whitening": (0, 1)}
        | {"falloff": log(0.1, 30), "metric": ec.Choice(["euclidean", "manhattan", "cosine"])},
    ),
}
HELD_OUT = {
    "friedman_network": (functools.partial(network, name="friedman"), NETWORK),
    "stochastic_gradient": (
        stochastic_gradient,
        SCALER
        | {"alpha": log(1e-6, 10), "eta0": log(1e-5, 1), "l1_ratio": (0, 1)}
        | {"max_iter": whole(1, 50, log=True), "penalty": ec.Choice(["l2", "l1", "elasticnet"])}
        | {"loss": ec.Choice(["squared_error", "huber", "epsilon_insensitive"])}
        | {"learning_rate": ec.Choice(["constant", "invscaling"])},
    ),
    "ridge": (
        ridge,
        SCALER
        | {"alpha": log(1e-6, 100), "gamma": log(1e-6, 10), "degree": whole(1, 5)}
        | {"kernel": ec.Choice(["rbf", "laplacian", "poly", "sigmoid"]), "coef0": log(0.01, 10)},
    ),
    "controller": (
        controller,
        {name: log(0.01, 100) for name in ("kp", "ki", "kd")}
        | {"smoothing": whole(1, 30, log=True), "period": whole(1, 10)}
        | {"derivative": ec.Choice(["error", "output"])}
        | {"windup": ec.Choice(["none", "clamp", "freeze"])},
    ),
}
