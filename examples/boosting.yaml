# Three small networks, each trained more on the mistakes of those before it, and served as one file.
network: {hidden: [32], activation: gelu}
ensemble: {size: 3, method: boosting}
optimiser: rmsprop
learning_rate: 0.005
epochs: 6
