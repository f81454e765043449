name: samestep

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: samestep-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  # Where pip gets samestep from: a git URL, or the path of a wheel.
  SAMESTEP: SOURCE
  PROJECT: FOLDER

jobs:
  report:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          # `rev:` sides and the history of the baselines need the older commits.
          fetch-depth: 0
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Install
        run: |
          cd "$PROJECT"
          if [ -f requirements.txt ]; then pip install --requirement requirements.txt; fi
          pip install "${SAMESTEP:?set it at the top of this workflow}"

      - name: Report
        env:
          BASE: origin/${{ github.base_ref }}
        run: |
          cd "$PROJECT"
          snakemake --cores 8 report --config strict=true base="$BASE"

      - name: Job summary
        id: summary
        if: ${{ !cancelled() }}
        run: |
          cd "$PROJECT"
          # An earlier comment must not stand for this commit.
          if [ ! -f results/comment.md ]; then
            mkdir -p results
            echo "### ❌ samestep made no report. See the job's log." > results/comment.md
          fi
          cat results/comment.md >> "$GITHUB_STEP_SUMMARY"
          echo "results=$PWD/results" >> "$GITHUB_OUTPUT"

      # A fork's token cannot write. Its verdict is in the job summary.
      - name: Comment
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          cd "$PROJECT"
          # Other workflows comment under the same name. The hidden first line marks this project's comment.
          export MARKER="<!-- samestep: $PROJECT -->"
          body=$(echo "$MARKER"; cat results/comment.md)
          issues="repos/$GITHUB_REPOSITORY/issues"
          own='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARKER))) | .id'
          ids=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$own")
          if [ -n "$ids" ]; then
            gh api --silent --method PATCH "$issues/comments/${ids##*$'\n'}" --raw-field body="$body"
          else
            gh api --silent --method POST "$issues/$NUMBER/comments" --raw-field body="$body"
          fi

      # Without the whole logs, which are not cleared of secrets.
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: samestep
          path: |
            ${{ steps.summary.outputs.results }}/report.*
            ${{ steps.summary.outputs.results }}/junit.xml
            ${{ steps.summary.outputs.results }}/plots
