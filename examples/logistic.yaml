# Logistic regression with an L2 penalty. With a target of numbers, the same network is linear regression.
target: churned
network: {hidden: []}
optimiser: sgd
weight_decay: 0.0001
class_weights: balanced
epochs: 30
