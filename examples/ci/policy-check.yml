# For GitHub Actions: copy this file to .github/workflows/.
name: Check the policy
on:
  pull_request:
    paths: ["policy/**"]
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          path: new
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.base_ref }}
          path: old
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "rleval[all] @ git+${{ vars.RLEVAL_GIT_URL }}"
      - run: >-
          rleval latency old/policy new/policy --backend onnx
          --fail-if-slower 10 --fail-if-return-drops 10
          --junit checks.xml --out result.json
          --format markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: policy-check
          path: |
            checks.xml
            result.json
