// Uses the console as its people do. It prints its issuer, and is then told a second replica's address.
import assert from 'node:assert/strict';
import {once} from 'node:events';
import {readFileSync, truncateSync, writeFileSync} from 'node:fs';
import {browser, faults, Person, sealhost, startProvider, tokenOf} from './rig.mjs';

const {SITE} = process.env, issuer = await startProvider();
console.log(issuer);
const replica = String((await once(process.stdin, 'data'))[0]).trim();
const [ann, bob, other] = [await Person.arrive(), await Person.arrive(), await Person.arrive()];
const markup = '<img src=x onerror=alert(1)> "\'</textarea>';
const linkIn = text => text.match(/http\S+\/console\/approvals\/\w+/)[0];
const drop = (person, ...files) => person.page.setInputFiles('input[type=file]', files);

async function saved(person, name) {
  const [download] = await Promise.all([person.page.waitForEvent('download'), person.click(name)]);
  await download.saveAs(download.suggestedFilename());
  return download.suggestedFilename();
}

async function approveByBoth(link) {
  for (const person of [ann, bob]) {
    await person.open(link);
    await person.press('Approve with passkey');
  }
  await bob.sees('This request is approved');
}

const signApp = ['sign-blob', 'app.tar', '-i', 'release-app', '--subject', 'Acme 4.2 for Linux'];
const link = linkIn(sealhost('ci', 1, ...signApp));

async function signingIn() {
  await other.open('');
  await other.looks('sign-in');
  await other.signInAs('eve');
  await other.sees('ask the server\'s operator');
  await other.signInWith('wrong');
  await other.sees('That did not work');
  await other.signInWith(tokenOf('ops'));
  await other.sees('it takes entries');
  assert.deepEqual(await other.page.locator('nav a').allTextContents(), ['Home', 'Approvals', 'Keys', 'Passkeys']);
  assert.equal((await other.open('record')).status(), 403);
  await other.looks('problem');

  for (const [person, login] of [[ann, 'ann'], [bob, 'bob']]) {
    await person.open(link);
    await person.signInAs(login);
    assert.equal(person.page.url(), link);
  }
  await ann.open(replica + '/console/');
  await ann.sees('Acme 4.2 for Linux');
}

async function enrolling() {
  for (const person of [ann, bob]) {
    await person.open('passkeys');
    await person.page.fill('[name=name]', 'x'.repeat(101));
    await person.press('Add');
    await person.sees('up to 100 bytes');
    assert.equal(await person.page.inputValue('[name=name]'), 'x'.repeat(101));
    await person.page.fill('[name=name]', person === ann ? 'work phone' : markup);
    await person.press('Add');
    await person.sees('It counts once an admin');
  }
  await ann.open(link);
  await ann.sees('and have it confirmed');
  await other.open('passkeys');
  await other.press('Confirm');
  await other.sees(markup);
  await other.looks('passkeys');
  sealhost('', 0, 'approval', 'passkeys', 'confirm', sealhost('', 0, 'approval', 'passkeys', 'list').match(/^(\w+) .*bob/m)[1]);
}

async function approvingAFile() {
  await ann.open(link);
  await drop(ann, 'blob');
  await ann.sees('blob is NOT what would be signed');
  await drop(ann, 'app.tar');
  await ann.sees('app.tar is what would be signed');
  await ann.page.fill('textarea', 'x'.repeat(1025));
  await ann.press('Approve with passkey');
  await ann.sees('That did not work');
  assert.equal(await ann.page.inputValue('textarea'), 'x'.repeat(1025));
  await ann.page.fill('textarea', 'Built from the release branch');
  await ann.press('Approve with passkey');
  await ann.sees('Needs 1 more approval');
  sealhost('ci', 1, ...signApp);

  await bob.open(link);
  await drop(bob, 'app.tar');
  await bob.sees('your file');
  await bob.looks('approval');
  await bob.verifies(false);
  await bob.click('Approve with passkey');
  await bob.sees('The passkey was not used');
  await bob.verifies(true);
  await Promise.all([bob.page.waitForEvent('load'), bob.page.$eval('[data-passkey]', button => {
    delete button.dataset.passkey;
    button.click();
  })]);
  await bob.sees('a token alone approves nothing');
  await bob.press('Approve with passkey');
  await bob.sees('This request is approved');
  sealhost('ci', 0, ...signApp);
}

async function windows() {
  const ask = (...args) => JSON.parse(sealhost('ci', 0, 'approval', 'request', '-i', 'release-app', '--json', ...args)).url;
  const window = ask('--count', '3', '--for', '30m', '--subject', markup);
  await ann.open('approvals');
  await ann.sees(markup);
  await ann.looks('approvals');
  await ann.open('');
  await ann.looks('home');
  await approveByBoth(window);
  sealhost('ci', 0, 'sign-blob', 'blob', '-i', 'release-app');
  await bob.open(window);
  await bob.sees('Signed under it: 1 of 3');
  await bob.looks('window');
  await bob.press('Withdraw');
  await bob.sees('This request is withdrawn');

  writeFileSync('gigabyte', '');
  truncateSync('gigabyte', 2 ** 30);
  await ann.open(linkIn(sealhost('ci', 1, 'sign-blob', 'gigabyte', '-i', 'release-app')));
  await drop(ann, 'gigabyte');
  await ann.page.getByText('gigabyte is what would be signed').waitFor({timeout: 180_000});
  await ann.page.fill('textarea', markup);
  await ann.press('Deny');
  await ann.sees('This request is denied');
  await ann.sees(markup);
}

async function approvingACertificate() {
  const certify = ['certify', '--run-id', 'r', '-i', 'release-runs'];
  await approveByBoth(linkIn(sealhost('ci', 1, ...certify)));
  sealhost('ci', 0, ...certify);
}

async function keys() {
  await ann.open('keys');
  await ann.looks('keys');
  await ann.press('Keys');
  await ann.page.getByText('release-app').click();
  await ann.sees('BEGIN PUBLIC KEY');
  await ann.sees('passkey');
  await ann.page.getByText('OpenSSH').click();
  await ann.sees('ecdsa-sha2-nistp256');
  await ann.looks('key');
}

async function record() {
  for (let i = 0; i < 30; i++) sealhost('ci', 0, 'sign-blob', 'blob', '-i', 'nightly', '-o', '-');
  await ann.open('record');
  assert.equal(await ann.count('ul.rows li'), 50);
  await ann.press('Older');
  await ann.sees('genesis');
  await ann.page.fill('[name=since]', 'last week');
  await ann.press('Filter');
  await ann.sees('is no time');
  assert.equal(await ann.page.inputValue('[name=since]'), 'last week');
  await ann.open('record?identity=nobody');
  await ann.sees('No entry matches');
  await ann.open('record?identity=release-*');
  await ann.looks('record');
  assert.match(readFileSync(await saved(ann, 'Download CSV'), 'utf8'), /release-app,blob,ci,,Acme 4.2/);

  await drop(ann, 'app.tar');
  await ann.sees('Only the file with the SHA-256');
  await ann.page.locator('ul.rows a').first().click();
  await ann.sees('"approvers"');
  await ann.looks('entry');
  assert.match(sealhost('', 0, 'audit', 'check', await saved(ann, 'Download the proof')), /Acme 4.2/);
}

async function otherSites() {
  await ann.page.goto(issuer + '/.well-known/openid-configuration');
  await ann.page.setContent(`<form method=post action="${SITE}/console/sign-out"><button>Win</button></form>`);
  await ann.press('Win');
  await ann.sees('another site has sent this');
  const policy = (await ann.open('')).headers()['content-security-policy'];
  assert.ok(policy.includes("frame-ancestors 'none'") && !policy.includes('unsafe'), policy);
  await ann.sees('The last 30 days');
  await ann.press('Sign out');
  await ann.open('keys');
  await ann.sees('Sign in with the token');
}

try {
  for (const step of [signingIn, enrolling, approvingAFile, windows, approvingACertificate, keys, record, otherSites]) await step();
  assert.deepEqual(faults, []);
} catch (error) {
  for (const {page} of [ann, bob, other]) console.error(page.url(), await page.innerText('body'));
  throw error;
} finally {
  await browser.close();
}
