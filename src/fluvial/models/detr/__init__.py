"""DETR (Carion et al., 2020): object detection as the prediction of a set."""
