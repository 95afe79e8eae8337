_base_ = "../tasks/classification.py"

reader = dict(type="DTD")
data_root = "data/dtd"
num_episodes = 300
