// Uses the console as its people do. It prints its issuer, and is then told a second replica's address.
import assert from 'node:assert/strict';
import {once} from 'node:events';
import {readFileSync, truncateSync, writeFileSync} from 'node:fs';
import {browser, faults, Person, sealhost, startProvider, tokenOf} from './rig.mjs';

const {SITE} = process.env, issuer = await startProvider();
console.log(issuer);
const replica = String((await once(process.stdin, 'data'))[0]).trim();
const [first, second, other] = [await Person.arrive(), await Person.arrive(), await Person.arrive()];
const markup = '<img src=x onerror=alert(1)> "\'</textarea>';
const linkIn = text => text.match(/http\S+\/console\/approvals\/\w+/)[0];
const drop = (person, ...files) => person.page.setInputFiles('input[type=file]', files);

async function saved(person, name) {
  const [download] = await Promise.all([person.page.waitForEvent('download'), person.click(name)]);
  await download.saveAs(download.suggestedFilename());
  return download.suggestedFilename();
}

async function approveByBoth(link) {
  for (const person of [first, second]) {
    await person.open(link);
    await person.press('Approve with passkey');
  }
  await second.sees('This request is approved');
}

const signApp = ['sign-blob', 'app.tar', '-i', 'release-app', '--subject', 'Acme 4.2 for Linux'];
const link = linkIn(sealhost('ci', 1, ...signApp));

async function signingIn() {
  await other.open('');
  await other.looks('sign-in');
  await other.signInAs('guest');
  await other.sees('ask the server\'s operator');
  await other.signInWith('wrong');
  await other.sees('That did not work');
  await other.signInWith(tokenOf('ops'));
  await other.sees('it takes entries');
  assert.deepEqual(await other.page.locator('nav a').allTextContents(), ['Home', 'Approvals', 'Keys', 'Passkeys']);
  assert.equal((await other.open('record')).status(), 403);
  await other.looks('problem');

  for (const [person, login] of [[first, 'release-lead'], [second, 'security-lead']]) {
    await person.open(link);
    await person.signInAs(login);
    assert.equal(person.page.url(), link);
  }
  await first.open(replica + '/console/');
  await first.sees('Acme 4.2 for Linux');
}

async function enrolling() {
  for (const person of [first, second]) {
    await person.open('passkeys');
    await person.page.fill('[name=name]', 'x'.repeat(101));
    await person.press('Add');
    await person.sees('up to 100 bytes');
    assert.equal(await person.page.inputValue('[name=name]'), 'x'.repeat(101));
    await person.page.fill('[name=name]', person === first ? 'work phone' : markup);
    await person.press('Add');
    await person.sees('It counts once an admin');
  }
  await first.open(link);
  await first.sees('and have it confirmed');
  await other.open('passkeys');
  await other.press('Confirm');
  await other.sees(markup);
  await other.looks('passkeys');
  sealhost('', 0, 'approval', 'passkeys', 'confirm', sealhost('', 0, 'approval', 'passkeys', 'list').match(/^(\w+) .*security-lead/m)[1]);
}

async function approvingAFile() {
  await first.open(link);
  await drop(first, 'blob');
  await first.sees('blob is NOT what would be signed');
  await drop(first, 'app.tar');
  await first.sees('app.tar is what would be signed');
  await first.page.fill('textarea', 'x'.repeat(1025));
  await first.press('Approve with passkey');
  await first.sees('That did not work');
  assert.equal(await first.page.inputValue('textarea'), 'x'.repeat(1025));
  await first.page.fill('textarea', 'Built from the release branch');
  await first.press('Approve with passkey');
  await first.sees('Needs 1 more approval');
  sealhost('ci', 1, ...signApp);

  await second.open(link);
  await drop(second, 'app.tar');
  await second.sees('your file');
  await second.looks('approval');
  await second.verifies(false);
  await second.click('Approve with passkey');
  await second.sees('The passkey was not used');
  await second.verifies(true);
  await Promise.all([second.page.waitForEvent('load'), second.page.$eval('[data-passkey]', button => {
    delete button.dataset.passkey;
    button.click();
  })]);
  await second.sees('a token alone approves nothing');
  await second.press('Approve with passkey');
  await second.sees('This request is approved');
  sealhost('ci', 0, ...signApp);
}

async function windows() {
  const ask = (...args) => JSON.parse(sealhost('ci', 0, 'approval', 'request', '-i', 'release-app', '--json', ...args)).url;
  const window = ask('--count', '3', '--for', '30m', '--subject', markup);
  await first.open('approvals');
  await first.sees(markup);
  await first.looks('approvals');
  await first.open('');
  await first.looks('home');
  await approveByBoth(window);
  sealhost('ci', 0, 'sign-blob', 'blob', '-i', 'release-app');
  await second.open(window);
  await second.sees('Signed under it: 1 of 3');
  await second.looks('window');
  await second.press('Withdraw');
  await second.sees('This request is withdrawn');

  writeFileSync('gigabyte', '');
  truncateSync('gigabyte', 2 ** 30);
  await first.open(linkIn(sealhost('ci', 1, 'sign-blob', 'gigabyte', '-i', 'release-app')));
  await drop(first, 'gigabyte');
  await first.page.getByText('gigabyte is what would be signed').waitFor({timeout: 180_000});
  await first.page.fill('textarea', markup);
  await first.press('Deny');
  await first.sees('This request is denied');
  await first.sees(markup);
}

async function approvingACertificate() {
  const certify = ['certify', '--run-id', 'r', '-i', 'release-runs'];
  await approveByBoth(linkIn(sealhost('ci', 1, ...certify)));
  sealhost('ci', 0, ...certify);
}

async function keys() {
  await first.open('keys');
  await first.looks('keys');
  await first.press('Keys');
  await first.page.getByText('release-app').click();
  await first.sees('BEGIN PUBLIC KEY');
  await first.sees('passkey');
  await first.page.getByText('OpenSSH').click();
  await first.sees('ecdsa-sha2-nistp256');
  await first.looks('key');
}

async function record() {
  for (let i = 0; i < 30; i++) sealhost('ci', 0, 'sign-blob', 'blob', '-i', 'nightly', '-o', '-');
  await first.open('record');
  assert.equal(await first.count('ul.rows li'), 50);
  await first.press('Older');
  await first.sees('genesis');
  await first.page.fill('[name=since]', 'last week');
  await first.press('Filter');
  await first.sees('is no time');
  assert.equal(await first.page.inputValue('[name=since]'), 'last week');
  await first.open('record?identity=nobody');
  await first.sees('No entry matches');
  await first.open('record?identity=release-*');
  await first.looks('record');
  assert.match(readFileSync(await saved(first, 'Download CSV'), 'utf8'), /release-app,blob,ci,,Acme 4.2/);

  await drop(first, 'app.tar');
  await first.sees('Only the file with the SHA-256');
  await first.page.locator('ul.rows a').first().click();
  await first.sees('"approvers"');
  await first.looks('entry');
  assert.match(sealhost('', 0, 'audit', 'check', await saved(first, 'Download the proof')), /Acme 4.2/);
}

async function otherSites() {
  await first.page.goto(issuer + '/.well-known/openid-configuration');
  await first.page.setContent(`<form method=post action="${SITE}/console/sign-out"><button>Win</button></form>`);
  await first.press('Win');
  await first.sees('another site has sent this');
  const policy = (await first.open('')).headers()['content-security-policy'];
  assert.ok(policy.includes("frame-ancestors 'none'") && !policy.includes('unsafe'), policy);
  await first.sees('The last 30 days');
  await first.press('Sign out');
  await first.open('keys');
  await first.sees('Sign in with the token');
}

try {
  for (const step of [signingIn, enrolling, approvingAFile, windows, approvingACertificate, keys, record, otherSites]) await step();
  assert.deepEqual(faults, []);
} catch (error) {
  for (const {page} of [first, second, other]) console.error(page.url(), await page.innerText('body'));
  throw error;
} finally {
  await browser.close();
}
