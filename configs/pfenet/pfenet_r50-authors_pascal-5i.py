# Training and testing by the authors' rules, on torchvision's ResNet-50.
_base_ = "pfenet_r50_pascal-5i.py"

drop_novel_images = False
num_episodes = 5000
num_seeds = 1

model = dict(batch_statistics=True)

train_dataloader = dict(dataset=dict(small_queries=True))
test_dataloader = dict(
    dataset=dict(small_queries=True, pipeline=[dict(type="PFENetLetterbox", size=473)])
)
val_dataloader = test_dataloader
