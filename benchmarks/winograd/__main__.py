from benchmarks.winograd import forward
from tailwise.cli.main import main
from tailwise.networks.resnet32 import ResNet32

ResNet32.forward = forward
main()
