_base_ = "../tasks/classification.py"

reader = dict(type="StanfordDogs")
data_root = "data/stanford_dogs"
num_episodes = 300
