// The pages work without this, but for passkeys and for hashing a file.
'use strict';

const hex = bytes => Array.from(new Uint8Array(bytes), b => b.toString(16).padStart(2, '0')).join('');
const base64 = bytes => btoa(String.fromCharCode(...new Uint8Array(bytes)));
const unbase64 = text => Uint8Array.from(atob(text), c => c.charCodeAt(0));

function say(place, tone, text) {
  const output = place.querySelector('output');
  output.className = tone;
  output.textContent = text;
}

// digestsOf returns a function that hashes the file, once for each algorithm. Browsers hash only whole files.
async function digestsOf(file) {
  if (!isSecureContext) throw new Error('A browser hashes only on an https page, or on localhost.');
  const data = await file.arrayBuffer().catch(() => {
    throw new Error(`This browser cannot hold ${file.name}. Give it to the sealhost command with --file.`);
  });
  const known = {};
  return bits => known[bits] ??= crypto.subtle.digest('SHA-' + bits, data);
}

// fits tests an item's hashes. Its payload is the SHA-256 of a longer digest.
async function fits(item, digest) {
  const longer = async bits => hex(await crypto.subtle.digest('SHA-256', await digest(bits)));
  if (item.payload) return item.payload === await longer(384) || item.payload === await longer(512);
  for (const bits of [256, 384, 512]) {
    if (item['sha' + bits] && item['sha' + bits] !== hex(await digest(bits))) return false;
  }
  return true;
}

const withFiles = {
  async compare(zone, files) {
    const items = [...document.querySelectorAll('[data-file]')], lines = [];
    let tone = 'pass';
    for (const file of files) {
      const digest = await digestsOf(file);
      let found = false;
      for (const item of items) {
        if (await fits(item.dataset, digest)) {
          found = true;
          item.querySelector('.tag').hidden = false;
        }
      }
      if (!found) tone = 'fail';
      lines.push(found ? `${file.name} is what would be signed.` :
        `${file.name} is NOT what would be signed. Its SHA-256 is ${hex(await digest(256))}.`);
    }
    const unseen = items.filter(item => item.querySelector('.tag').hidden).length;
    if (!unseen) document.querySelector('button[disabled]')?.removeAttribute('disabled');
    if (unseen && tone === 'pass') {
      tone = 'error';
      lines.push(`${unseen} more of the listed files are not compared yet.`);
    }
    say(zone, tone, lines.join('\n'));
  },
  async find(zone, [file]) {
    const digest = await digestsOf(file), query = new URLSearchParams();
    for (const bits of [256, 384, 512]) query.set('sha' + bits, hex(await digest(bits)));
    location.search = query;
  },
};

for (const zone of document.querySelectorAll('[data-drop]')) {
  const take = files => {
    if (!files.length) return;
    say(zone, '', 'Hashing, here in your browser…');
    withFiles[zone.dataset.drop](zone, [...files]).catch(error => say(zone, 'fail', error.message));
  };
  zone.querySelector('input').addEventListener('change', event => take(event.target.files));
  for (const name of ['dragover', 'dragleave', 'drop']) {
    document.addEventListener(name, event => {
      if (!event.dataTransfer.types.includes('Files')) return;
      event.preventDefault();
      zone.classList.toggle('over', name === 'dragover');
      if (name === 'drop') take(event.dataTransfer.files);
    });
  }
}

const credentials = form => form.dataset.credentials.split(' ').filter(Boolean)
  .map(id => ({type: 'public-key', id: unbase64(id)}));

// Each returns the fields that a passkey adds to its form.
const withPasskey = {
  async approve(form) {
    const {rawId, response} = await navigator.credentials.get({publicKey: {
      challenge: unbase64(form.dataset.challenge), allowCredentials: credentials(form), userVerification: 'required',
    }});
    return {
      credential: rawId, authenticator_data: response.authenticatorData, client_data: response.clientDataJSON,
      signature: response.signature,
    };
  },
  async add(form) {
    const random = () => crypto.getRandomValues(new Uint8Array(32)), name = form.dataset.owner;
    const {rawId, response} = await navigator.credentials.create({publicKey: {
      challenge: random(), rp: {name: 'sealhost'}, user: {id: random(), name, displayName: name},
      pubKeyCredParams: [-7, -8, -257].map(alg => ({type: 'public-key', alg})), excludeCredentials: credentials(form),
      authenticatorSelection: {userVerification: 'required', residentKey: 'preferred'},
    }});
    return {credential: rawId, public_key: response.getPublicKey()};
  },
};

document.addEventListener('submit', async event => {
  const form = event.target, step = event.submitter?.dataset.passkey;
  if (!step) return;
  event.preventDefault();
  try {
    for (const [name, bytes] of Object.entries(await withPasskey[step](form))) {
      form.append(Object.assign(document.createElement('input'), {type: 'hidden', name, value: base64(bytes)}));
    }
    form.append(Object.assign(document.createElement('input'), {type: 'hidden', name: 'decision', value: step}));
    form.submit();
  } catch (error) {
    say(form, 'fail', error.name === 'SecurityError' || !isSecureContext ?
      'Passkeys need an https address with a host name, or localhost.' :
      `The passkey was not used, so nothing has changed. ${error.message}`);
  }
});
