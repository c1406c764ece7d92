fast:
  about: The default network for the data, with a quarter of the training compute.
  spec: {effort: 0.25}
accurate:
  about: The default network for the data, made larger, with eight times the training compute.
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
  about: One dense hidden layer of twelve units; 3,214 weights.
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
  about: A convolution with two feature maps, then a locally connected layer; 1,132 weights.
  spec:
    <<: *net
    network:
      kind: cnn
      activation: tanh
      layers:
        - &shared {type: convolution, size: 2, kernel: 3, stride: 2, unit_biases: true}
        - *unshared
net-5:
  about: Two convolutions, with two and four feature maps; 1,060 weights.
  spec:
    <<: *net
    network:
      kind: cnn
      activation: tanh
      layers:
        - *shared
        - {type: convolution, size: 4, kernel: 5, stride: 2, unit_biases: true}

lenet-5:
  about: 5x5 convolutions of 6 and 16 channels with max pooling, then dense layers of 120 and 84, for 28x28 digits.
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
  about: Three LeNet-4 networks (4 and 16 channels, then 120 units), each trained more on the earlier ones' mistakes.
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
