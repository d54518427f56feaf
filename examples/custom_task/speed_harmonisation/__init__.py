"""A rightofway task in plain Python: each lane's speed limit follows the speed of its traffic.

pip install ./examples/custom_task
rightofway study motorway --task harmonisation --seconds 300 --steps 20000
"""
