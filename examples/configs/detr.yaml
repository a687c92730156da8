# Fine-tunes DETR on your own classes. examples/make_detection_set.py makes a set to try it on.
task:
  name: Detection
  train_images: data/images
  train_annotations: data/train.json
  eval_annotations: data/held_out.json
  size: 192  # small photos, for speed. The released model was trained at 800
output: output/detr
steps: 200
batch_size: 4
optimizer:
  lr: 1e-4
  weight_decay: 1e-4
  clip_grad_max_norm: 0.1
  overrides:
    backbone: {lr: 1e-5}
    classifier: {lr: 3e-3}  # it starts from nothing
checkpoints: {period: 100}
evaluation: {period: 100, metric: mAP, best_is: max}
