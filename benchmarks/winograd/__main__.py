from benchmarks.winograd import forward
from tailwise.cli.main import main
from tailwise.networks.backbones.resnet32 import ResNet32

ResNet32.forward = forward
main()
