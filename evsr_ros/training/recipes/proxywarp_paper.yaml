# The proxy-and-warping network as published, and then our upscaler. The paper trains on Vimeo90K
# septuplets, and gives neither its batch, its crop nor its last learning rate.
architecture: proxywarp
options: {}
varied_footage: false
stages:
  - {objective: synthesis, epochs: 40, batch: 4, crop: 256, scale: [1, 1], instants: 1,
     optimizer: adam, learning_rate: 1.0e-4, final_learning_rate: 1.0e-7, betas: [0.9, 0.99]}
  - {objective: warping, epochs: 40, batch: 4, crop: 256, scale: [1, 1], instants: 1,
     optimizer: adam, learning_rate: 1.0e-4, final_learning_rate: 1.0e-7, betas: [0.9, 0.99]}
  - {objective: averaging, epochs: 10, batch: 4, crop: 256, scale: [1, 1], instants: 1,
     optimizer: adam, learning_rate: 1.0e-4, final_learning_rate: 1.0e-7, betas: [0.9, 0.99]}
  - {objective: upscaler, steps: 50000, batch: 16, crop: 48, scale: [1.5, 4], instants: 1,
     optimizer: adam, learning_rate: 5.0e-4, final_learning_rate: 1.0e-7, betas: [0.9, 0.99]}
