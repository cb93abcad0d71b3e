from benchmarks.amx import forward, maps
from tailwise.cli.main import main
from tailwise.networks.backbones.resnet32 import ResNet32

ResNet32.forward, ResNet32.maps = forward, maps
main()
