# A two-layer GRU that writes in subwords.
task: generate
network: {kind: gru, layers: 2, hidden: 64}
tokens: subwords
vocabulary_size: 500
epochs: 10
