# The shipped `evtaylor`. docs/papers.md explains its departures from the paper.
architecture: evtaylor
options:
  channels: 24
  frame_blocks: 1
  alignment_levels: 2
  alignment_groups: 2
  trunk_blocks: 2
  event_blocks: 1
  derivative_widths: [24, 32, 48]
  occlusion_widths: [16, 32]
  inr_widths: [16, 16, 16]
  splatted_channels: 8
  decoder_widths: [48, 32, 32]
  frequency: 1
  charbonnier_epsilon: 0.08
  event_integration: true
  integration_widths: [48, 64, 96]
  motion_skip: true
  flow_supervision: 0.002
stages:
  - {objective: reconstruction, steps: 1800, batch: 3, crop: 40, scale: [4, 4], instants: 1,
     optimizer: muon, learning_rate: 1.5e-3, final_learning_rate: 2.0e-5, betas: [0.9, 0.99],
     warmup: 40, pool: 50, reuse: 4, cuda_graph: true}
