# A further step for policy-check.yml, where a pull request can change the env in my_env.py.
      - run: |
          for side in old new; do
            rleval latency $side/policy --import $side/my_env.py --backend onnx \
                --return-episodes 500 --out $side.json
          done
          rleval compare old.json new.json --fail-if-return-drops 10
