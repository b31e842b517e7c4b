# For `nlrl sweep`: all six networks on Recall, with three seeds. It suits a laptop.
games: [Recall]
frames: 300k
episodes: 1000
