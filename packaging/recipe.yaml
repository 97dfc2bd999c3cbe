# rattler-build build --recipe packaging/recipe.yaml --channel conda-forge --output-dir FOLDER
package:
  name: bwtsw-gpu
  version: 0.1.0

source:
  path: ..

build:
  python:
    version_independent: true
    entry_points:
      - bwtsw-gpu = bwtsw._command:main
      - bwtsw-align = bwtsw._command:align
      - bwtsw-samse = bwtsw._command:samse
  script:
    - scripts/licences >THIRD-PARTY-LICENCES
    - ${{ PYTHON }} -m pip install --no-deps --no-build-isolation .

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("rust") }}
    - sysroot_${{ target_platform }} 2.17.*
  host:
    - python 3.11.*
    - python-abi3
    - maturin >=1.9.4,<2
    - pip
  run:
    - python >=3.11
    - numpy >=1.21

tests:
  - files:
      source: [data/]
    script:
      - bwtsw-gpu index -p viruses data/bee_viruses.fa
      - bwtsw-gpu mem viruses data/reads_1.fq.gz data/reads_2.fq.gz --sort -o pairs.bam
      - python -c "import bwtsw; assert bwtsw.Index('viruses').count('GAATTC') > 0"

about:
  summary: BWT indexing of DNA, bwa mem and bwa aln on the GPU, with bwa's output byte for byte
  license: Apache-2.0 AND BSD-3-Clause
  license_file: [LICENSE, NOTICE, THIRD-PARTY-LICENCES]
