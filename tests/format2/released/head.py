import torch


def decode(outputs, size):
    rows = outputs[0].transpose(1, 2)
    centre, half = rows[..., :2], rows[..., 2:4] / 2
    return torch.cat([centre - half, centre + half], 2), rows[..., 4:]
