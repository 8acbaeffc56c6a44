"""One layer, forward and backward, in the loops and buffers that a C programmer would write.

It computes in float. h[t] and c[t] are the states before step t. planted.py edits this text.
"""

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def dsigmoid(y):
    return y * (1 - y)


def dtanh(y):
    return 1 - y * y


def zeros(*shape):
    return np.zeros(shape, np.float32)


def rnn(x, w_x, w_h, b, h0, dy, dh_last):
    steps = len(x)
    h, z = zeros(steps + 1, *h0.shape), zeros(steps, *h0.shape)
    h[0] = h0
    for t in range(steps):
        z[t] = x[t] @ w_x + h[t] @ w_h + b
        h[t + 1] = np.tanh(z[t])
    dx, dw_x, dw_h, db = (zeros(*each.shape) for each in (x, w_x, w_h, b))
    carry = dh_last
    for t in range(steps - 1, -1, -1):
        dh = dy[t] + carry
        dz = dh * dtanh(h[t + 1])
        dw_x += x[t].T @ dz
        dw_h += h[t].T @ dz
        db += dz.sum(0)
        dx[t] = dz @ w_x.T
        carry = dz @ w_h.T
    gradients = {"dx": dx, "dh0": carry, "dw_x": dw_x, "dw_h": dw_h, "db": db}
    return {"h": h[1:], "h_last": h[-1], **gradients}


def lstm(x, w_x, w_h, b, h0, c0, dy, dh_last, dc_last):
    steps = len(x)
    h, c = zeros(2, steps + 1, *h0.shape)
    gates, sums = zeros(2, steps, 4, *h0.shape)
    h[0], c[0] = h0, c0
    for t in range(steps):
        zf, zi, zg, zo = sums[t] = np.hsplit(x[t] @ w_x + h[t] @ w_h + b, 4)
        f, i, g, o = gates[t] = sigmoid(zf), sigmoid(zi), np.tanh(zg), sigmoid(zo)
        c[t + 1] = f * c[t] + i * g
        h[t + 1] = o * np.tanh(c[t + 1])
    dx, dw_x, dw_h, db = (zeros(*each.shape) for each in (x, w_x, w_h, b))
    carry, dc_carry = dh_last, dc_last
    for t in range(steps - 1, -1, -1):
        f, i, g, o = gates[t]
        zf, zi, zg, zo = sums[t]
        tc = np.tanh(c[t + 1])
        dh = dy[t] + carry
        dc = dc_carry + dh * o * dtanh(tc)
        dzf = dc * c[t] * dsigmoid(f)
        dzi = dc * g * dsigmoid(i)
        dzg = dc * i * dtanh(g)
        dzo = dh * tc * dsigmoid(o)
        dz = np.hstack([dzf, dzi, dzg, dzo])
        dw_x += x[t].T @ dz
        dw_h += h[t].T @ dz
        db += dz.sum(0)
        dx[t] = dz @ w_x.T
        carry = dz @ w_h.T
        dc_carry = dc * f
    gradients = {"dx": dx, "dh0": carry, "dc0": dc_carry, "dw_x": dw_x, "dw_h": dw_h, "db": db}
    return {"h": h[1:], "h_last": h[-1], "c_last": c[-1], **gradients}


def gru(x, w_x, w_h, b, h0, dy, dh_last):
    steps, (wr, wu, wn) = len(x), np.hsplit(w_h, 3)
    h, gates = zeros(steps + 1, *h0.shape), zeros(steps, 3, *h0.shape)
    h[0] = h0
    for t in range(steps):
        xr, xu, xn = np.hsplit(x[t] @ w_x + b, 3)
        r = sigmoid(xr + h[t] @ wr)
        u = sigmoid(xu + h[t] @ wu)
        n = np.tanh(xn + (r * h[t]) @ wn)
        h[t + 1] = (1 - u) * h[t] + u * n
        gates[t] = r, u, n
    dx, dw_x, dw_h, db = (zeros(*each.shape) for each in (x, w_x, w_h, b))
    carry = dh_last
    for t in range(steps - 1, -1, -1):
        r, u, n = gates[t]
        old = h[t]
        dh = dy[t] + carry
        dzn = dh * u * dtanh(n)
        dzu = dh * (n - old) * dsigmoid(u)
        drh = dzn @ wn.T
        dzr = drh * old * dsigmoid(r)
        dz = np.hstack([dzr, dzu, dzn])
        dw_x += x[t].T @ dz
        dw_h += np.hstack([old.T @ dzr, old.T @ dzu, (r * old).T @ dzn])
        db += dz.sum(0)
        dx[t] = dz @ w_x.T
        carry = dh * (1 - u) + drh * r
        carry += dzr @ wr.T + dzu @ wu.T
    gradients = {"dx": dx, "dh0": carry, "dw_x": dw_x, "dw_h": dw_h, "db": db}
    return {"h": h[1:], "h_last": h[-1], **gradients}


def gru_after(x, w_x, w_h, b, b_h, h0, dy, dh_last):
    steps = len(x)
    h, gates = zeros(steps + 1, *h0.shape), zeros(steps, 4, *h0.shape)
    h[0] = h0
    for t in range(steps):
        xr, xu, xn = np.hsplit(x[t] @ w_x + b, 3)
        hr, hu, hn = np.hsplit(h[t] @ w_h + b_h, 3)
        r, u = sigmoid(xr + hr), sigmoid(xu + hu)
        n = np.tanh(xn + r * hn)
        h[t + 1] = h[t] + u * (n - h[t])
        gates[t] = r, u, n, hn
    dx, dw_x, dw_h, db, db_h = (zeros(*each.shape) for each in (x, w_x, w_h, b, b_h))
    carry = dh_last
    for t in range(steps - 1, -1, -1):
        r, u, n, hn = gates[t]
        dh = dy[t] + carry
        dzn = dh * u * dtanh(n)
        dzu = dh * (n - h[t]) * dsigmoid(u)
        dzr = dzn * hn * dsigmoid(r)
        dz = np.hstack([dzr, dzu, dzn])
        dzh = np.hstack([dzr, dzu, dzn * r])
        dw_x += x[t].T @ dz
        dw_h += h[t].T @ dzh
        db += dz.sum(0)
        db_h += dzh.sum(0)
        dx[t] = dz @ w_x.T
        carry = dh * (1 - u) + dzh @ w_h.T
    gradients = {"dx": dx, "dh0": carry, "dw_x": dw_x, "dw_h": dw_h, "db": db, "db_h": db_h}
    return {"h": h[1:], "h_last": h[-1], **gradients}
