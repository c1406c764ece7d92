# The default for tables, spelt out and made smaller, with one column's role set.
target: churned
roles: {joined: id}
network: {hidden: [64, 64], dropout: 0.1, bins: 16}
ensemble: {size: 4, method: folds}
epochs: 20
patience: 5
