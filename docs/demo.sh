#!/bin/sh
# A tour of sealhost in a scratch folder. Each command is printed as you would type it.
set -eu
PATH=$(cd "$(dirname "$0")/.." && pwd)/bin:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/work"
cd "$scratch/work"
unset PROJECT_ROOT TRUST_ROOT RUN_LOG_DIR REPORTS_DIR PQC_ENABLED
export SEALHOST_CONFIG=/dev/null

say() { printf '\n# %s\n' "$1"; }
run() { printf '$ %s\n' "$1"; eval "$1"; }

say "Make a SoftHSM token, and a key on it that cannot be extracted."
if why=$(sealhost softhsm init "$scratch/probe" --key hsm-probe 2>&1); then
	# shellcheck disable=SC2016
	run 'eval "$(sealhost softhsm init ../hsm --key hsm-demo --key hsm-audit)"'
	signer=hsm-demo notary=hsm-audit
else
	printf '%s\nSoftHSM cannot be used here, so the demo goes on with PEM keys.\n' "$why"
	run 'export TRUST_ROOT=../keys'
	run 'sealhost key generate demo'
	run 'sealhost key generate audit'
	signer=demo notary=audit
fi

say "An evaluation run leaves a trace, and evidence beside it."
run 'mkdir -p runs/refunds'
run "echo '{\"event\": \"run_end\", \"refunded\": 18}' > runs/refunds/run.jsonl"
run "echo '<p>12 of 12 scenarios passed</p>' > runs/refunds/report.html"

say "Certify it, and pass the gate."
run "sealhost certify --run-id refunds --identity $signer --score 0.93"
run 'sealhost gate --run-id refunds --min-score 0.9'

say "Change one byte of the trace. The gate refuses."
run 'printf 9 | dd of=runs/refunds/run.jsonl bs=1 seek=33 conv=notrunc 2>/dev/null'
status=0
run 'sealhost gate --run-id refunds' || status=$?
echo "(exit code $status)"
[ "$status" = 1 ]

say "The signature is on record. Anchor the chain, and verify it."
run 'sealhost audit log'
run "sealhost audit checkpoint --identity $notary"
run 'sealhost audit verify --certificates'
