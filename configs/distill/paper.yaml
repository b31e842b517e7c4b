# The paper's method: its waypoint and path augmentation alone, then 2.5M steps of PPO.
mirror: false
palettes: 0
steps: 2.5M
