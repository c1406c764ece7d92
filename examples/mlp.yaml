# A small multi-layer perceptron, without augmentation.
network:
  kind: mlp
  hidden: [256]
  dropout: 0.1
epochs: 10
augmentation: {rotate_degrees: 0, scale: 0, shift: 0}
