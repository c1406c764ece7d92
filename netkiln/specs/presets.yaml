fast:
  about: The default network for the data, with a quarter of the work.
  spec: {effort: 0.25}
accurate:
  about: The default network for the data, larger, with eight times the work.
  spec: {effort: 8}

# Le Cun's five networks of 1989, for 16x16 digits.
net-1:
  about: No hidden layer; 2,570 weights.
  spec: &net
    network: {kind: mlp, hidden: []}
    image_shape: 16x16
    augmentation: {rotate_degrees: 0, scale: 0, shift: 0}
    learning_rate: 0.01
    epochs: 60
net-2:
  about: Twelve dense units; 3,214 weights.
  spec:
    <<: *net
    network: {kind: mlp, hidden: [12], activation: tanh}
net-3:
  about: Two locally connected layers; 1,226 weights.
  spec:
    <<: *net
    network:
      kind: cnn
      activation: tanh
      layers:
        - {type: local, size: 1, kernel: 3, stride: 2}
        - &unshared {type: local, size: 1, kernel: 5, stride: 2}
net-4:
  about: Two maps that share their weights, and one that does not; 1,132 weights.
  spec:
    <<: *net
    network:
      kind: cnn
      activation: tanh
      layers:
        - &shared {type: convolution, size: 2, kernel: 3, stride: 2, unit_biases: true}
        - *unshared
net-5:
  about: Two layers of maps that share their weights; 1,060 weights.
  spec:
    <<: *net
    network:
      kind: cnn
      activation: tanh
      layers:
        - *shared
        - {type: convolution, size: 4, kernel: 5, stride: 2, unit_biases: true}

lenet-5:
  about: 6-16-120-84 with 5x5 kernels, ReLU and max pooling, for 28x28 digits.
  spec: &lenet
    network:
      kind: cnn
      layers:
        - {type: convolution, size: 6, kernel: 5}
        - max_pool
        - {type: convolution, size: 16, kernel: 5, padding: 0}
        - max_pool
        - {type: dense, size: 120}
        - {type: dense, size: 84}
    image_shape: 28x28
    learning_rate: 0.004
    epochs: 15
boosted-lenet-4:
  about: Three 4-16-120 networks, each trained more on the mistakes of those before it.
  spec:
    <<: *lenet
    network:
      kind: cnn
      layers:
        - {type: convolution, size: 4, kernel: 5}
        - max_pool
        - {type: convolution, size: 16, kernel: 5, padding: 0}
        - max_pool
        - {type: dense, size: 120}
    ensemble: {size: 3, method: boosting}
alexnet:
  about: Five convolutions and two dense layers, for 224x224 photographs; 61 million weights at 1,000 classes.
  spec:
    network:
      kind: cnn
      layers:
        - {type: convolution, size: 64, kernel: 11, stride: 4, padding: 2}
        - &pool {type: max_pool, kernel: 3, stride: 2}
        - {type: convolution, size: 192, kernel: 5}
        - *pool
        - {type: convolution, size: 384}
        - {type: convolution, size: 256}
        - {type: convolution, size: 256}
        - *pool
        - dropout
        - {type: dense, size: 4096}
        - dropout
        - {type: dense, size: 4096}
    image_shape: 224x224
    augmentation: {flip: true}
    learning_rate: 0.0002
