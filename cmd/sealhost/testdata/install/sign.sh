# Signs through cosign with a SoftHSM key, with the sealhost that is on PATH and
# the working folder as its workspace.
cosign=$(command -v cosign)
export HOME="$PWD"
exports=$(sealhost softhsm init hsm --key hsm-ci:ECDSA-P256-SHA256)
eval "$exports"
sealhost doctor | grep 'ECDSA-P256-SHA256 in softhsm matches its pin'
echo 'a release' >app.tar
cosign public-key --key sealhost://hsm-ci >key.pem
cosign sign-blob --use-signing-config=false --tlog-upload=false --new-bundle-format=false \
	--key sealhost://hsm-ci --output-signature app.tar.sig app.tar

# Whoever verifies has neither sealhost nor the token.
verify() {
	env -i HOME="$PWD" HTTPS_PROXY="${HTTPS_PROXY-}" "$cosign" verify-blob --insecure-ignore-tlog=true --new-bundle-format=false \
		--key key.pem --signature app.tar.sig "$1"
}
verify app.tar
echo 'another release' >other.tar
if verify other.tar; then exit 1; fi

sealhost audit verify
grep -F "cosign blob sha256:$(sha256sum app.tar | cut -d ' ' -f 1)" .aes/audit/audit_chain.jsonl

# The pem plugin is sealhost itself, which must find its own file too.
mkdir -p runs/r
echo '{}' >runs/r/run.jsonl
printf '[[interceptor]]\nname = "pem"\nplugin = "pem"\n' >>hsm/config.toml
sealhost key generate system_id
sealhost certify --run-id r
sealhost gate --run-id r
