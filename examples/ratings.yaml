# Matrix factorisation for (user, item, rating) rows.
task: rate
inputs: [user, movie]
target: rating
network: {kind: factors, size: 8, penalty: 0.02}
