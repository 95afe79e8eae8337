_base_ = "../tasks/classification.py"

reader = dict(type="StanfordCars")
data_root = "data/stanford_cars"
num_episodes = 300
