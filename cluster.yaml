# A CPU head and up to 8 spot GPU workers on AWS. docs/clusters.md walks through it.
# Fill in the two lines marked CHANGE.
cluster_name: clsweep
auth_mode: token
max_workers: 8
upscaling_speed: 4
idle_timeout_minutes: 5

# Ray's security group lets in SSH, and the cluster's own nodes, and nothing else.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # `gpu: auto` counts what the autoscaler may add from the `resources` of these entries.
    resources: {CPU: 2}  # Of its 4, which leaves 2 for the driver and MLflow.
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image ami-CHANGE  # Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)
      IamInstanceProfile: &profile {Name: clsweep}  # CHANGE: it must reach the sweep's bucket.
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}  # One pack of five trials, or four in actors of their own.
    node_config:
      InstanceType: g6.xlarge
      ImageId: *image
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

# The wheel that `make wheel` builds.
file_mounts:
  ~/clsweep-wheel: ./dist

setup_commands:
  - >-  # On a first boot, Ubuntu's own upgrades hold apt's locks for minutes.
    for try in $(seq 90); do
    sudo apt-get update && sudo apt-get install -y python3-venv && break; sleep 10; done
  - python3 -m venv ~/uv-env && ~/uv-env/bin/pip install uv  # Ubuntu 24.04's Python is too old.
  - ~/uv-env/bin/uv venv --python 3.14 --seed --allow-existing ~/clsweep-env
  - grep -q clsweep-env ~/.bashrc || echo 'source ~/clsweep-env/bin/activate' >> ~/.bashrc
  - ~/clsweep-env/bin/pip install 'ray[default,tune]==2.61.0' boto3 ~/clsweep-wheel/clsweep-*.whl
  - ~/clsweep-env/bin/pip install --force-reinstall --no-deps ~/clsweep-wheel/clsweep-*.whl
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
