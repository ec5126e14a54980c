# For a fork of vLLM or SGLang: save it as .github/workflows/paddock.yml. It needs a runner that does nothing else,
# and the repository variable PADDOCK_SOURCE, which says where uv finds Paddock: a git+https URL, or a wheel's path.
name: Paddock
on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
permissions:
  contents: read
jobs:
  compare:
    # Another fork's pull request could change this file, and so run anything on your machine.
    if: github.event_name == 'schedule' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    timeout-minutes: 180
    env:
      PADDOCK_SOURCE: ${{ vars.PADDOCK_SOURCE }}
      # A pull request's merge meets its base. Each night meets the same release, so that the nights make a trend.
      BASE: ${{ github.event_name == 'schedule' && '0.31.0' || '.@HEAD^1' }}
      LABEL: ${{ github.event_name == 'schedule' && 'nightly' || github.ref_name }}
    steps:
      - uses: actions/checkout@v5
        with:
          # The tags say which release a commit stands on.
          fetch-depth: 0
          persist-credentials: false
      - uses: astral-sh/setup-uv@v6
      - name: Compare
        run: |
          export PADDOCK_HOME="$HOME/paddock-ci"
          uvx --from "$PADDOCK_SOURCE" paddock compare "$BASE" .@HEAD --label "$LABEL" \
            --fail-on slower --report "$RUNNER_TEMP/report.md"
      - name: Show the report
        if: ${{ !cancelled() }}
        run: cat "$RUNNER_TEMP/report.md" >> "$GITHUB_STEP_SUMMARY"
