# A small residual network, layer by layer.
network:
  layers:
    - {type: convolution, size: 16}
    - batch_norm
    - residual
    - {type: residual, size: 32, stride: 2}
    - mean_pool
    - {type: dropout, rate: 0.2}
optimiser: momentum
schedule: cosine
epochs: 4
